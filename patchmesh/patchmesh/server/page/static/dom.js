// Builds and updates the DOM. A string only ever becomes a text node or an attribute, never markup.

const SVG_TAGS = new Set(["svg", "path"]);
const HANDLERS = ["onclick", "onsubmit", "oninput", "onchange", "ontoggle", "onkeydown"];
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g; // bidirectional controls can disguise code

// h("a.button.quiet", { href }, "Text"). `vars` are CSS variables. `key` and `fixed` guide `patch`.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) set(element, name, value);
  }
  for (const child of nodes(children)) element.append(child);
  return element;
}

function set(element, name, value) {
  if (value === false || value == null) return;
  if (name === "vars") {
    for (const [key, each] of Object.entries(value)) element.style.setProperty(`--${key}`, each);
  } else if (name === "key" || name === "fixed" || HANDLERS.includes(name)) {
    element[name] = value;
  } else {
    element.setAttribute(name, value === true ? "" : value);
  }
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(printable(child))));
}

const printable = (text) => String(text).replace(REORDERING, "\ufffd");

// Updates `parent` to have these children. Existing nodes are reused, which preserves the focus,
// typed text and scroll positions. An element is skipped while its `fixed` value is unchanged.
export function patch(parent, ...children) {
  const old = identify([...parent.childNodes]);
  const wanted = [...identify(nodes(children))].map(([name, fresh]) => {
    const kept = old.get(name);
    if (kept?.open) fresh.open = true;
    if (!kept || kept.fixed !== fresh.fixed) return fresh;
    old.delete(name);
    return update(kept, fresh);
  });
  for (const gone of old.values()) gone.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function identify(list) {
  const seen = new Map();
  return new Map(
    list.map((node) => {
      const kind = `${node.nodeName} ${node.classList?.[0]} ${node.key}`;
      seen.set(kind, (seen.get(kind) ?? 0) + 1);
      return [`${kind} ${seen.get(kind)}`, node];
    }),
  );
}

function update(kept, fresh) {
  if (kept instanceof Text) {
    if (kept.data !== fresh.data) kept.data = fresh.data;
  } else if (kept !== fresh && kept.fixed === undefined) {
    for (const name of new Set([...kept.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === kept.getAttribute(name)) continue;
      if (name === "style") kept.style.cssText = fresh.style.cssText;
      else if (value === null) kept.removeAttribute(name);
      else kept.setAttribute(name, value);
    }
    for (const name of HANDLERS) kept[name] = fresh[name];
    patch(kept, [...fresh.childNodes]);
  }
  return kept;
}
