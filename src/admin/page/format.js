// Elements, and numbers as people read them.

/**
 * A string among the children becomes a text node, never markup.
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 * @returns {HTMLElement}
 */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** @type {(node: HTMLElement, title: string) => HTMLElement} */
export const titled = (node, title) => Object.assign(node, { title });

/** @type {(selector: string) => HTMLElement} */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/**
 * Leaves alone what has not changed, so that a selection or a tooltip outlives a refresh.
 * @param {HTMLElement} parent
 * @param {Node[]} children
 */
export function show(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((child, index) => {
    if (!old[index]) parent.append(child);
    else if (!old[index].isEqualNode(child)) old[index].replaceWith(child);
  });
  old.slice(children.length).forEach((gone) => gone.remove());
}

/** @type {(values: number[]) => number} */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @type {(value: number) => string} */
export const count = (value) => (Number.isNaN(value) ? "–" : compact.format(value));

/** @type {(part: number, whole: number) => string} */
export const percent = (part, whole) => (whole > 0 ? `${count((100 * part) / whole)}%` : "–");

/** @type {(bytes: number) => string} */
export const size = (bytes) => (bytes < 2 ** 30 ? `${count(bytes / 2 ** 20)} MiB` : `${count(bytes / 2 ** 30)} GiB`);

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  if (Number.isNaN(seconds)) return "–";
  return seconds < 1 ? `${count(seconds * 1000)} ms` : `${count(seconds)} s`;
}

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");

/** @type {(secondsFromNow: number) => string} */
export function when(secondsFromNow) {
  const [unit, length] = UNITS.find(([, length]) => Math.abs(secondsFromNow) >= length) ?? ["second", 1];
  return relative.format(Math.trunc(secondsFromNow / length), unit);
}
