// Views are functions that describe elements. Strings only ever become text nodes and attribute values.

const PROPERTIES = new Set(["value", "checked", "figure", "scene"]);
const SVG_TAGS = new Set(["svg", "path"]);

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

/** `h("a.button", {href}, "Text")`. A child that is null or false keeps its place, as empty text. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object ? rest.shift() : {};
  const className = [...classes, props.class].filter(Boolean).join(" ") || null;
  const children = rest.flat(Infinity).map((child) => {
    return child instanceof Description ? child : child == null || child === false ? "" : String(child);
  });
  return new Description(tag || "div", { ...props, class: className }, children);
}

let drawAll = () => {};
let isDue = false;

export function mount(root, view) {
  drawAll = () => patchChildren(root, h("", view()).children);
  redraw();
}

/** Event handlers and finished requests call this, so views need not. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  setTimeout(() => {
    isDue = false;
    drawAll();
  });
}

// Nodes are changed in place, so that focus, selection and scrolling outlast a live update.
function patchChildren(parent, children) {
  const nodes = [...parent.childNodes];
  children.forEach((child, index) => {
    const node = patched(nodes[index], child);
    if (!nodes[index]) parent.append(node);
    else if (node !== nodes[index]) nodes[index].replaceWith(node);
  });
  for (const node of nodes.slice(children.length)) node.remove();
}

function patched(node, wanted) {
  if (typeof wanted === "string") {
    if (!(node instanceof Text)) return new Text(wanted);
    if (node.data !== wanted) node.data = wanted;
    return node;
  }
  const { tag, props, children } = wanted;
  if (node?.localName !== tag || node.given.key !== props.key) {
    const namespace = `http://www.w3.org/${SVG_TAGS.has(tag) ? "2000/svg" : "1999/xhtml"}`;
    node = Object.assign(document.createElementNS(namespace, tag), { given: {} });
  }
  if (!tag.includes("-")) patchChildren(node, children); // A custom element fills itself.
  for (const name in { ...node.given, ...props }) setProp(node, name, props[name]);
  node.given = props;
  return node;
}

function setProp(node, name, value) {
  if (name.startsWith("on")) {
    node[name] = value && ((event) => (redraw(), void value(event)));
  } else if (PROPERTIES.has(name)) {
    if (node[name] !== value || value !== node.given[name]) node[name] = value ?? "";
  } else if (name === "style") {
    for (const key in { ...node.given.style, ...value }) node.style.setProperty(key, value?.[key] ?? "");
  } else if (name !== "key" && value !== node.given[name]) {
    if (value == null || (value === false && !name.startsWith("aria-"))) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
}
