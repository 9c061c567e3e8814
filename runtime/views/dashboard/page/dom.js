// The page is described anew for each state, and only what differs is changed. So elements outlive updates, and with
// them the focus, the selection and the scroll position. Strings only ever become text nodes and attribute values.

/** Describes an element. With `own`, that function fills it. `key` or `id` tells it from its siblings. */
export function h(tag, properties, ...children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  return { tag, properties: properties ?? {}, children: shown.map((child) => (child.tag ? child : String(child))) };
}

const described = new WeakMap();
const keys = new WeakMap();

function update(element, { properties, children }) {
  const before = described.get(element) ?? {};
  described.set(element, properties);
  if (!properties.own) render(element, children);
  for (const name of Object.keys({ ...before, ...properties })) {
    const value = properties[name];
    if (name === "key" || name === "own") continue;
    if (name.startsWith("on") || name === "checked" || name === "value") {
      if (element[name] !== value) element[name] = value;
    } else if (name === "style") {
      if (JSON.stringify(value) === JSON.stringify(before.style)) continue;
      element.style.cssText = "";
      for (const [property, setting] of Object.entries(value ?? {})) element.style.setProperty(property, setting);
    } else if (value !== before[name]) {
      if (value === undefined || value === null || value === false) element.removeAttribute(name);
      else element.setAttribute(name, value);
    }
  }
  properties.own?.(element);
}

/** Makes the children of `parent` as described. */
export function render(parent, children) {
  const existing = new Map([...parent.childNodes].map((node) => [keys.get(node) ?? node, node]));
  const counts = new Map();
  const wanted = children.map((child) => {
    const name = child.tag ? `${child.tag} ${child.properties.key ?? child.properties.id ?? ""}` : "text";
    counts.set(name, (counts.get(name) ?? 0) + 1);
    const key = `${counts.get(name)} ${name}`;
    const node = existing.get(key) ?? (child.tag ? document.createElement(child.tag) : new Text());
    existing.delete(key);
    keys.set(node, key);
    return node;
  });
  for (const node of existing.values()) node.remove();

  let next = parent.firstChild;
  for (const node of wanted) {
    // Moving an element takes the focus from it, so the others go around it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  wanted.forEach((node, index) => {
    if (children[index].tag) update(node, children[index]);
    else if (node.data !== children[index]) node.data = children[index];
  });
}
