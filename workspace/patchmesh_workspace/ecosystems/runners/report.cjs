// Node loads this into every process of a check, so it reaches a runner behind any script.
// It makes jest, vitest and mocha write a report in jest's format. In a narrowed run, it also makes
// test runners leave out the files that selection/node.py has not selected.
"use strict";
const fs = require("fs");
const path = require("path");

const { env } = process;
const folder = env.PATCHMESH_REPORTS;
const selectionFile = env.PATCHMESH_SELECTION_NODE;
const program = process.argv[1] || "";
const args = process.argv.slice(2);
const given = (pattern) => args.some((arg) => pattern.test(arg));

// Returns the report's path, and hides this script from the processes that tests start.
function claim() {
  for (const name of Object.keys(env)) {
    if (/^PATCHMESH_(REPORTS|SELECTION)/.test(name)) delete env[name];
  }
  const options = (env.NODE_OPTIONS || "").replace(/ ?--require "[^"]*\/report\.cjs"/, "");
  if (options) env.NODE_OPTIONS = options;
  else delete env.NODE_OPTIONS;
  return path.join(folder, `${process.pid}-${Date.now()}.json`);
}

function add(...flags) {
  const end = process.argv.indexOf("--", 2);
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...flags);
}

function remove(unwanted) {
  process.argv = process.argv.filter((arg, index) => index < 2 || !unwanted(arg));
}

function read(file) {
  try {
    return fs.readFileSync(file, "utf8");
  } catch {
    return "";
  }
}

// Returns the text of the settings files that match the pattern, or that the command names.
function settingsText(pattern) {
  const named = args.map((arg) => arg.replace(/^--config=/, ""));
  const files = fs.readdirSync(".").filter((name) => pattern.test(name));
  files.push(...named.filter((name) => /config.*\.([cm]?[jt]s|json)$/.test(name)));
  return files.map(read).join("\n");
}

// Selecting tests

// A file that can affect the tests of other files: it has global hooks, variables or `.only`.
const SETUP = /^((before|after)(Each)?\(|(suite)?[sS]etup\(|global(This)?\.\w+ =)|\.only\(/m;
const DEFINES_TESTS = /\b(describe|context|suite|it|test|specify)(\.\w+)?\s*\(/;
const stem = (file) => path.basename(file, path.extname(file));
const inside = (parent, file) => `${file}/`.startsWith(`${parent}/`);

function loadSelection() {
  if (!selectionFile) return null;
  const { root, files, others, without } = JSON.parse(read(selectionFile));
  const realRoot = fs.realpathSync(root);
  const absolute = (names) => names.map((name) => path.join(realRoot, name));
  const selected = files && absolute(files);
  const unselected = new Set(absolute(others));
  const unselectedStems = new Set(others.map(stem));
  return {
    root: realRoot,
    files: selected,
    without: without.map((name) => name.split("::")),
    needs(name) {
      const file = path.resolve(name);
      if (!selected || selected.includes(file)) return true;
      // A file that is not in the commit was compiled, probably from a source of the same name.
      const hasUnselectedSource =
        unselectedStems.has(stem(file)) && !selected.some((other) => stem(other) === stem(file));
      if (!unselected.has(file) && !hasUnselectedSource) return true;
      const text = read(file);
      return /readdir|\bglob/.test(text) && /\b(require|import)(\(\s*[^\s"']|\))/.test(text);
    },
  };
}

function confirm(endedFile) {
  fs.appendFileSync(path.join(folder, "narrowed"), endedFile ? `${endedFile}\n` : "");
}

function finish(endedFile) {
  confirm(endedFile);
  process.exit(0);
}

// Ends the runner of one package in a workspace if the selected files are all in other packages.
function finishIfUnconcerned({ files }) {
  const here = process.cwd();
  const concerns = (file) => {
    let owner = path.dirname(file);
    while (owner !== "/" && !fs.existsSync(`${owner}/package.json`)) owner = path.dirname(owner);
    return inside(here, owner) || inside(owner, here);
  };
  if (files && (!files.length || !given(/\.\.|^--(root|projects)/)) && !files.some(concerns)) finish();
}

// Makes jest or vitest skip the tests of `without`, which they know by their joined titles.
function skipByName({ without }, settings) {
  if (given(/^(-t|--test-?name-?pattern)/i) || settings.includes("testNamePattern")) return;
  const escape = (title) => title.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  const tests = without.filter((parts) => parts.length > 1);
  const names = tests.map((parts) => parts.slice(1).map(escape).join(" (?:> )?"));
  if (!names.length) return;
  add(`--testNamePattern=^(?! ?(?:${names.join("|")})$)`);
  confirm();
}

// Returns the arguments that are not options, or null if one might be the value of an option.
function operands(flags, optionsWithValue) {
  const found = [];
  for (const [index, arg] of args.entries()) {
    const previous = args[index - 1] || "";
    if (arg.startsWith("-") || optionsWithValue.test(previous)) continue;
    if (/^-[^=]*$/.test(previous) && !flags.test(previous)) return null;
    found.push(arg);
  }
  return found;
}

// Runners

function jest(selection) {
  const report = claim();
  if (given(/^--(list-?tests|show-?config|version|help)/i)) return;
  // Jest has read its arguments when its main module returns. Tests may run in this process.
  const original = [...process.argv];
  const modules = require("module").prototype;
  const load = modules.load;
  modules.load = function () {
    if (this.id !== ".") return load.apply(this, arguments);
    modules.load = load;
    load.apply(this, arguments);
    process.argv = original;
  };
  if (!given(/^--(json|output-?file)/i)) add("--json", `--outputFile=${report}`);
  if (!selection) return;
  finishIfUnconcerned(selection);
  const settings = settingsText(/^(jest\.config\..*|package\.json)$/);
  skipByName(selection, settings);
  if (!selection.files || given(/^--(filter|shard)/) || /\bfilter"?:/.test(settings)) return;
  // Jest 30 expects paths from a filter, and earlier versions expect objects.
  module.exports = async (files) => ({
    filtered: files.filter(selection.needs).flatMap((test) => [test, { test }]),
  });
  remove((arg) => /^--(coverage|collect-?coverage|pass-?with-?no-?tests)(=true)?$/i.test(arg));
  add(`--filter=${__filename}`, "--passWithNoTests", "--coverage=false");
  confirm();
}

const OWN_REPORTER = /\wReporter\b|reporter(\.\w+)?["']|\bon(Finished|TestRunEnd)\b/;

function vitest(selection) {
  const report = claim();
  if (given(/^(bench|list|init)$|^--(version|help)/)) return;
  // A file such as vitest.config.build.ts applies only if the command or the main file names it.
  const main = settingsText(/^vite(st)?\.config\.\w+$/);
  const settings = /vite(st)?\.config\./.test(main) ? settingsText(/^vite(st)?\.config\./) : main;
  if (selection) narrowVitest(selection, settings);
  if (given(/^--(output-?file|reporter=json)|^json$/i)) return;
  if (!given(/^--reporter/)) {
    // The flag replaces the configured reporters, and one of the project's own may fail the run.
    if (settings.includes("reporters") && OWN_REPORTER.test(settings)) return;
    add("--reporter=default");
  }
  add("--reporter=json", `--outputFile.json=${report}`);
}

function narrowVitest(selection, settings) {
  finishIfUnconcerned(selection);
  skipByName(selection, settings);
  const words = operands(
    /^--(run|coverage|globals|silent|typecheck|no-.*|passWithNoTests)$/,
    /^(-[crt]|--(config|root|dir|project|reporter|environment|pool|mode|exclude|\w*Timeout))$/,
  );
  if (!selection.files || !words || given(/^(related|--|--shard.*|--changed.*)$/)) return;
  // Vitest runs the files whose path contains any filter, so ours replace those of the command.
  const filters = words.filter((word, index) => index || !/^(run|watch|dev)$/.test(word));
  if (filters.some((filter) => /:\d+$/.test(filter))) return;
  const matches = (file, filter) => file.toLowerCase().includes(path.normalize(filter).toLowerCase());
  const files = selection.files.filter(
    (file) => !filters.length || filters.some((f) => matches(path.relative(".", file), f)),
  );
  if (!files.length) finish();
  if (filters.some((filter) => args.indexOf(filter) !== args.lastIndexOf(filter))) return;
  remove((arg) => filters.includes(arg) || /^--(coverage(\.enabled)?|passWithNoTests)(=true)?$/.test(arg));
  add("--passWithNoTests", "--coverage.enabled=false", ...files);
  confirm();
}

// Mocha accepts only one reporter, so this listens to the runner's events instead.
function mocha(selection) {
  if (selection) narrowMocha(selection);
  const emitter = require("events").prototype;
  const emit = emitter.emit;
  emitter.emit = function (event) {
    if (event === "start" && this.suite && typeof this.grep === "function") {
      emitter.emit = emit;
      if (selection && selection.without.length) removeTests(this.suite, selection);
      listen(this, claim());
    }
    return emit.apply(this, arguments);
  };
}

// Filters the list of files that mocha has made from its arguments and settings.
function narrowMocha(selection) {
  finishIfUnconcerned(selection);
  if (!selection.files) return;
  let Mocha;
  try {
    Mocha = require("module").createRequire(fs.realpathSync(program))("mocha");
  } catch {
    return;
  }
  const isSetup = (text) => SETUP.test(text) || !DEFINES_TESTS.test(text);
  const filtered = new WeakMap();
  Object.defineProperty((Mocha.default || Mocha).prototype, "files", {
    get() {
      return filtered.get(this);
    },
    set(files) {
      // An instance that a test creates comes after `claim`.
      const isOurs = env.PATCHMESH_REPORTS && Array.isArray(files) && files.length;
      filtered.set(this, isOurs ? files.filter((f) => selection.needs(f) || isSetup(read(f))) : files);
      if (isOurs) confirm();
    },
  });
}

function removeTests(root, selection) {
  const names = new Set(selection.without.map((parts) => parts.join("::")));
  const nameOf = (test) => [path.relative(selection.root, test.file || ""), ...test.titlePath()];
  const visit = (suite) => {
    suite.tests = suite.tests.filter((test) => !names.has(nameOf(test).join("::")));
    suite.suites.forEach(visit);
  };
  visit(root);
  confirm();
}

function listen(runner, report) {
  const testResults = [];
  const record = (status) => (test, error) => {
    const titles = typeof test.titlePath === "function" ? test.titlePath() : [test.title];
    const hook = test.type === "hook";
    const result = { title: hook ? "" : titles.pop(), status, group: hook };
    result.ancestorTitles = hook ? titles.slice(0, -1) : titles;
    result.failureMessages = error ? [String(error.stack || error.message)] : [];
    testResults.push({ name: test.file || "", assertionResults: [result] });
  };
  runner.on("pass", record("passed"));
  runner.on("fail", record("failed"));
  runner.on("pending", record("pending"));
  const write = fs.writeFileSync; // tests may stub it
  runner.once("end", () => {
    const wasInterrupted = Boolean(runner.failures && runner.suite.bail());
    write(report, JSON.stringify({ testResults, wasInterrupted }));
  });
}

// Ava runs any file that it is given, so this applies its default patterns, and only those.
function ava(selection) {
  claim();
  if (!selection || !selection.files) return;
  finishIfUnconcerned(selection);
  const words = operands(/^(-[vst]|--(verbose|serial|tap))$/, /^(-[cT]|--(timeout|concurrency))$/);
  const own = JSON.stringify(JSON.parse(read("package.json") || "{}").ava);
  const isCustom = /files|extensions|typescript/.test(own + settingsText(/^ava\.config\./));
  if (!words || words.length || given(/^--$/) || isCustom) return;
  const test = /^((src|source)\/)?test\.|(^|\/)(test-[^/]*$|(tests?|__tests__)\/)|\.(spec|test)\.\w+$/;
  const support = /^\.\.|(^|\/)(_(?!_tests__)|(helper|fixture)s?\/)/;
  const files = selection.files
    .map((file) => path.relative(".", file))
    .filter((file) => test.test(file) && !support.test(file));
  if (!files.every((file) => /^[\w./@-]+\.[cm]?js$/.test(file))) return;
  if (!files.length) finish();
  add(...files);
  confirm();
}

// For runners that are given their files by the shell. At least one must remain.
function filterArguments(selection, first) {
  if (!selection || !selection.files) return;
  finishIfUnconcerned(selection);
  const isFile = (arg, index, all) =>
    index >= first && /\.[cm]?[jt]sx?$/.test(arg) && !/^-[^=]*$/.test(all[index - 1]) && read(arg);
  const files = process.argv.filter(isFile);
  const unneeded = files.filter((file) => !selection.needs(file) && DEFINES_TESTS.test(read(file)));
  if (unneeded.length === files.length) unneeded.pop();
  if (!unneeded.length) return;
  process.argv = process.argv.filter((arg) => !unneeded.includes(arg));
  confirm();
}

// node:test starts a process for each file. Its main process must keep the variables for them.
function nodeTestFile(selection) {
  claim();
  if (selection && !selection.needs(program)) finish(program);
  if (selection && selection.without.length) skipBeforeStart(selection);
}

// node:test has no option that leaves out one test of a suite, but does not start a test whose
// `beforeEach` hook throws. Its names have no file, so a namesake in another file is left out too.
function skipBeforeStart({ without }) {
  const titles = without.map((parts) => parts.map((part) => part.replace(/\[#\d+\]$/, "")));
  const fullNames = new Set(titles.map((parts) => parts.join(" > ")));
  const names = new Set(titles.map((parts) => parts[parts.length - 1]));
  require("node:test").beforeEach?.((test) => {
    // `fullName` exists from Node 20.16.
    if (!(test.fullName ? fullNames.has(test.fullName) : names.has(test.name))) return;
    test.skip();
    throw new Error("patchmesh left this test out");
  });
}

const WORKSPACE_TOOLS = "\\.?bin/(lerna|turbo|pnpm(\\.[cm]js)?)|lerna/(dist/)?cli\\.js";

// These tools stop at the first package whose tests fail, which would hide the other packages.
function testEveryPackage() {
  if (!given(/^test/) || given(/^--((no-)?bail|continue)/)) return;
  if (isProgram("turbo")) add("--continue");
  else if (isProgram("pnpm(\\.[cm]js)?")) {
    if (given(/^(-r|--recursive|-F|--filter(=.*)?)$/)) process.argv.splice(2, 0, "--no-bail");
  } else if (/^(run|exec)$/.test(args[0])) process.argv.splice(3, 0, "--no-bail");
}

// A style linter in the test script would reject instrumented code, and only slows a narrowed run.
function isSkippedLinter() {
  const linter =
    /node_modules\/(?:\.bin\/|@biomejs\/)?(eslint|oxlint|biome|(?:semi|ts-)?standard|xo|jshint|prettier|oxfmt)(\/|$)/;
  const name = (linter.exec(program) || [])[1];
  if (!name || !(selectionFile || env.PATCHMESH_SKIP_LINTERS)) return false;
  const isFormatter = name === "prettier" || name === "oxfmt";
  if (isFormatter ? !given(/^(-[cl]|--check|--list-different)$/) : given(/^--(fix|write|apply)/)) {
    return false;
  }
  // If the script does not name the linter, a test may have started it.
  return (env.npm_lifecycle_script || name).includes(name);
}

const isProgram = (pattern) => new RegExp(`/(${pattern})$`).test(program);
const insideTest = ["PYTEST_CURRENT_TEST", "TAP_CHILD_ID"].some((name) => env[name]);
if (folder && require("worker_threads").isMainThread && !insideTest) {
  if (env.NODE_TEST_CONTEXT) nodeTestFile(loadSelection());
  else if (process.execArgv.includes("--test")) filterArguments(loadSelection(), 1);
  else if (isProgram("\\.bin/jest|jest(-cli)?/bin/jest(\\.js)?")) jest(loadSelection());
  else if (isProgram("\\.bin/vitest|vitest/vitest\\.mjs")) vitest(loadSelection());
  else if (isProgram("\\.bin/_?mocha|mocha/(bin|lib/cli)/.*")) mocha(loadSelection());
  else if (isProgram("\\.bin/ava|ava/entrypoints/cli\\.m?js")) ava(loadSelection());
  else if (isProgram(WORKSPACE_TOOLS)) testEveryPackage();
  else if (isProgram("\\.bin/tape|tape/bin/tape")) {
    claim();
    filterArguments(loadSelection(), 2);
  } else if (isSkippedLinter()) {
    if (selectionFile) confirm();
    process.exit(0);
  }
}
