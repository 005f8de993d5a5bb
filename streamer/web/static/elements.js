"use strict";
// Making elements and spelling values. Data reaches the page only as text nodes, through `make` and `textContent`.

const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => [...document.querySelectorAll(selector)];

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child));
  return element;
}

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
const UNITS = [["d", 864e8], ["h", 36e8], ["min", 6e7], ["s", 1e6], ["ms", 1e3], ["µs", 1]];

// As `streamer show` spells it.
function duration(microseconds) {
  const [unit, size] = UNITS.find(([, own]) => Math.abs(microseconds) >= 0.9995 * own) ?? UNITS.at(-1);
  return `${number(+(microseconds / size).toPrecision(3))} ${unit}`;
}

function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

// Redraws only when the data has changed, and keeps the keyboard's place. Says whether it did.
function draw(element, data, children) {
  const drawn = JSON.stringify(data);
  if (element.drawn === drawn) return false;
  const focused = element.contains(document.activeElement) && document.activeElement.name;
  element.drawn = drawn;
  element.replaceChildren(...children().filter((child) => child));
  if (focused) [...element.querySelectorAll("button, a")].find((own) => own.name === focused)?.focus({ preventScroll: true });
  return true;
}

// Lines break between words, and not inside an option's name.
function showCommand(element, command) {
  element.hidden = !command;
  draw(element, command, () => command.split(" ").flatMap((word, at) => [at ? " " : "", make("span", {}, word)]));
}

function setOptions(select, options, chosen = select.value) {
  draw(select, options, () => options.map(([value, label]) => make("option", { value }, label)));
  select.value = options.some(([value]) => value === chosen) ? chosen : (options[0]?.[0] ?? "");
}

// A heading is an element, a text, or a text in an array if its column holds numbers.
function table(headings, rows) {
  const head = (own) => (own.tagName ? own : make("th", { className: Array.isArray(own) ? "number" : "" }, String(own)));
  const body = make("tbody", {});
  for (const own of rows) body.append(own);
  return make("table", {}, make("thead", {}, row(...headings.map(head))), body);
}

const valueRow = (values) => row(...values.map((value) => (value === null ? cell("null", "soft") : make("td", { title: value }, value))));
