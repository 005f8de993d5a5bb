"use strict";
// Making elements and spelling values. Data reaches the page only as text nodes, through `make` and `textContent`.

const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => [...document.querySelectorAll(selector)];

// Makes an HTML element. A child that is falsy is left out, so `condition && child` works.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child));
  return element;
}

// Makes an SVG element.
function makeShape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const empty = (text, className = "") => make("p", { className: `empty ${className}` }, text);
const soft = (text) => make("span", { className: "soft" }, text);
const badge = (text, className = "") => make("span", { className: `badge ${className}` }, text);
const cell = (content, className = "") => make("td", { className }, content);
const row = (...cells) => make("tr", {}, ...cells);
const UNITS = [["d", 864e8], ["h", 36e8], ["min", 6e7], ["s", 1e6], ["ms", 1e3], ["µs", 1]]; // in microseconds

// Spells a duration as `streamer show` does.
function duration(microseconds) {
  const [unit, size] = UNITS.find(([, unitSize]) => Math.abs(microseconds) >= 0.9995 * unitSize) ?? UNITS.at(-1);
  return `${number(Number((microseconds / size).toPrecision(3)))} ${unit}`;
}

// Marks a logged time that does not say its zone.
const withZone = (time) => (/(z|[+-]\d\d(:?\d\d)?)$/i.test(time) ? time : `${time} (no zone)`);

// Sets an element's text, and hides the element if that is empty.
function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

// Fills an element with what `children()` makes, if `data` has changed since the last call, and says whether it did.
// The keyboard's focus stays on the button or link of the same name.
function draw(element, data, children) {
  const drawn = JSON.stringify(data);
  if (element.drawn === drawn) return false;
  const focused = element.contains(document.activeElement) && document.activeElement.name;
  element.drawn = drawn;
  element.replaceChildren(...children().filter((child) => child));
  if (focused) {
    const controls = [...element.querySelectorAll("button, a")];
    controls.find((control) => control.name === focused)?.focus({ preventScroll: true });
  }
  return true;
}

// Shows a command line so that it breaks between words, and not inside an option's name.
function showCommand(element, command) {
  element.hidden = !command;
  draw(element, command, () => command.split(" ").flatMap((word, index) => [index > 0 ? " " : "", make("span", {}, word)]));
}

// Gives a <select> these [value, label] pairs. It selects `chosen` if that is among them, and otherwise the first.
function setOptions(select, options, chosen = select.value) {
  draw(select, options, () => options.map(([value, label]) => make("option", { value }, label)));
  select.value = options.some(([value]) => value === chosen) ? chosen : (options[0]?.[0] ?? "");
}

// Makes a table. A heading is an element, a text, or a text in an array if its column holds numbers.
function table(headings, rows) {
  const headingCell = (heading) => {
    if (heading.tagName) return heading;
    return make("th", { className: Array.isArray(heading) ? "number" : "" }, String(heading));
  };
  const body = make("tbody", {});
  for (const bodyRow of rows) body.append(bodyRow);
  return make("table", {}, make("thead", {}, row(...headings.map(headingCell))), body);
}

const valueCell = (value) => (value === null ? cell("null", "soft") : make("td", { title: value }, value));
const valueRow = (values) => row(...values.map(valueCell));
