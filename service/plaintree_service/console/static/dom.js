// Elements are built from nodes and never from markup, so users' text stays text.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("a.button", { href }, "Open")`. Falsy children are skipped, and `onclick` and the like become listeners. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

/** For an element that is no control, so that the keyboard goes on from there. */
export function moveFocus(element, options) {
  element.setAttribute("tabindex", -1);
  element.focus(options);
}

let lastId = 0;
export const newId = () => `element-${++lastId}`;

export function saveAs(name, blob) {
  const url = URL.createObjectURL(blob);
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
