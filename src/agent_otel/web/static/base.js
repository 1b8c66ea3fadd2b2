"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const number = (value) => (value === null ? "-" : value.toLocaleString("en-US"));
const counted = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** Makes every element. Strings become text nodes, so nothing in a trace is ever markup. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(className, onClick, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", onClick);
  return made;
}

/** The least of 1, 2 and 5 times a power of ten that is at least `least`. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
}

const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];

/** A step for a time axis, in milliseconds, that a clock would count in. */
function clockStep(least) {
  if (least <= 10 * SECOND) return roundStep(least);
  const steps = [0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720].map((n) => n * MINUTE);
  return steps.find((step) => step >= least) ?? roundStep(Math.max(1, least / DAY)) * DAY;
}

/** A point on a time axis, in the unit that suits `scale`. */
function axisTime(milliseconds, scale = milliseconds) {
  const units = [[DAY, "d"], [HOUR, "h"], [MINUTE, "min"], [SECOND, "s"]];
  const [size, unit] = units.find(([size]) => scale >= size) ?? [1, "ms"];
  return `${+(milliseconds / size).toPrecision(7)} ${unit}`;
}
