// Builds and updates elements. A string always becomes a text node, so no name or body can turn into markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Content */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/** @param {Content[]} content */
function nodes(content) {
  return content
    .flat(2)
    .filter((leaf) => leaf !== false && leaf !== null && leaf !== undefined)
    .map((leaf) => (leaf instanceof Node ? leaf : new Text(String(leaf))));
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
function fill(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(content)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Content[]} content
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...content) {
  return fill(document.createElement(tag), attributes, content);
}

/** @type {(tag: keyof SVGElementTagNameMap, attributes: Attributes, ...content: Content[]) => SVGElement} */
export const svg = (tag, attributes, ...content) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/**
 * Gives `parent` this content, but keeps the nodes that are there already, so that the focus and a selection outlive
 * a refresh. An element with a `data-key` follows its key when the order changes.
 * @param {Element} parent
 * @param {Content[]} content
 */
export function update(parent, ...content) {
  const focused = document.activeElement;
  updateChildren(parent, nodes(content));
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** @type {(node: Node, index: number) => string} */
const identity = (node, index) => `${node.nodeName} ${(node instanceof HTMLElement && node.dataset.key) || index}`;

/**
 * @param {Node} parent
 * @param {Node[]} wanted
 */
function updateChildren(parent, wanted) {
  const present = new Map([...parent.childNodes].map((node, index) => [identity(node, index), node]));
  const children = wanted.map((node, index) => {
    const kept = present.get(identity(node, index));
    present.delete(identity(node, index));
    return kept ? updateNode(kept, node) : node;
  });
  const staying = new Set(children);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  children.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/**
 * @param {Node} node
 * @param {Node} wanted
 */
function updateNode(node, wanted) {
  if (node instanceof Element && wanted instanceof Element) {
    for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of wanted.attributes)
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    Reflect.set(node, "onclick", Reflect.get(wanted, "onclick"));
    updateChildren(node, [...wanted.childNodes]);
  } else if (node.nodeValue !== wanted.nodeValue) {
    node.nodeValue = wanted.nodeValue;
  }
  return node;
}
