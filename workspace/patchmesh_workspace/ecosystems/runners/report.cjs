// Node loads this into every process of a check, so it reaches a runner behind any script.
// It makes jest, vitest and mocha write a report in jest's format, and ignores other programs.
"use strict";
const fs = require("fs");
const path = require("path");

const folder = process.env.PATCHMESH_REPORTS;
const program = process.argv[1] || "";
const args = process.argv.slice(2);
const given = (pattern) => args.some((arg) => pattern.test(arg));

// Returns the report's path. The variable is removed so that a runner started by a test writes none.
function claim() {
  delete process.env.PATCHMESH_REPORTS;
  return path.join(folder, `${process.pid}-${Date.now()}.json`);
}

function add(...flags) {
  const end = process.argv.indexOf("--", 2);
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...flags);
}

function jest() {
  const report = claim();
  if (given(/^--(json|output-?file|list-?tests|show-?config|version|help)/i)) return;
  add("--json", `--outputFile=${report}`);
}

function vitest() {
  const report = claim();
  if (given(/^(bench|list|init)$|^--(output-?file|reporter=json|version|help)|^json$/i)) return;
  if (!given(/^--reporter/)) {
    // The flag would replace the reporters that the project has configured.
    const settings = fs.readdirSync(".").filter((name) => /^vite(st)?\.config\./.test(name));
    settings.push(...args.map((arg) => arg.replace(/^--config=/, "")).filter(isSettings));
    if (settings.some((name) => fs.readFileSync(name, "utf8").includes("reporters"))) return;
    add("--reporter=default");
  }
  add("--reporter=json", `--outputFile.json=${report}`);
}

function isSettings(name) {
  return /config.*\.[cm]?[jt]s$/.test(name) && fs.existsSync(name);
}

// Mocha accepts only one reporter, so this listens to the runner's events instead.
function mocha() {
  const emitter = require("events").prototype;
  const emit = emitter.emit;
  emitter.emit = function (event) {
    if (event === "start" && this.suite && typeof this.grep === "function") {
      emitter.emit = emit;
      listen(this, claim());
    }
    return emit.apply(this, arguments);
  };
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

const insideTest = ["NODE_TEST_CONTEXT", "PYTEST_CURRENT_TEST", "TAP_CHILD_ID"];
if (folder && require("worker_threads").isMainThread && !insideTest.some((v) => process.env[v])) {
  if (/\/(\.bin\/jest|jest(-cli)?\/bin\/jest(\.js)?)$/.test(program)) jest();
  else if (/\/(\.bin\/vitest|vitest\/vitest\.mjs)$/.test(program)) vitest();
  else if (/\/(\.bin\/_?mocha$|mocha\/(bin|lib\/cli)\/)/.test(program)) mocha();
}
