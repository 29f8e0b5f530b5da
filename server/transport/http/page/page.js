// What the panels share. Text from the service is only ever set as text, never as markup.
// What is shown is kept after the # of the address, so that it can be shared.

/** @typedef {Record<string, string | undefined>} Choice */

/** @param {string} id */
export const element = (id) => document.getElementById(id);

/** @param {string} tag @param {object} properties @param {...(Node | string)} children */
export function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Leaves text that is unchanged alone, so that it can be selected. @param {string | Element} place @param {string} text */
export function setText(place, text) {
  const node = typeof place === 'string' ? element(place) : place;
  if (node.textContent !== text) node.textContent = text;
}

/** @param {?number} value @param {Intl.NumberFormatOptions} format */
export const numberText = (value, format = {}) => value === null ? '–' : value.toLocaleString([], format);

/** @returns {Choice} */
export const chosen = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The present address with some of its choices changed. @param {Choice} changes */
export const addressWith = (changes) =>
  `#${new URLSearchParams(Object.entries({...chosen(), ...changes}).filter(([, value]) => value))}`;

/** @param {Choice} changes */
export function choose(changes) {
  location.hash = addressWith(changes);
}

/** A link that shows a device, and brings its chart into view. @param {string} device @param {Choice} more */
export const deviceLink = (device, more = {}) => make('a', {
  href: `#${new URLSearchParams({model: chosen().model, device, ...more})}`,
  onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose({device, ...more});
    element('trace-card').scrollIntoView({block: 'nearest', behavior: 'smooth'});
  },
}, device);

/** Leaves a list that is unchanged alone, since it may be open. @param {string} id @param {string[]} names @param {string} name */
export function offer(id, names, name) {
  const list = element(id);
  if (list.length !== names.length || names.some((each, i) => list.options[i].value !== each)) {
    list.replaceChildren(...names.map((each) => new Option(each, each)));
  }
  if (list.value !== name) list.value = name;
}

/** @param {string} id of a group of buttons @param {string} value */
export function press(id, value) {
  for (const button of element(id).children) button.ariaPressed = String(button.value === value);
}

/**
 * Gives a list one child for each item. Those whose key is unchanged are kept, and with them a click or the focus.
 * @template Item
 * @param {string} id @param {Item[]} items @param {(item: Item) => unknown} keyOf @param {(item: Item) => Element} create
 */
export function fillList(id, items, keyOf, create) {
  const list = element(id);
  const before = new Map([...list.children].map((child) => [child.key, child]));
  const children = items.map((item) => {
    const key = JSON.stringify([chosen().model, keyOf(item)]);
    const child = before.get(key) ?? Object.assign(create(item), {key});
    before.delete(key);
    return child;
  });
  for (const child of [...list.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, i) => list.children[i] === child || list.insertBefore(child, list.children[i] ?? null));
  return children;
}
