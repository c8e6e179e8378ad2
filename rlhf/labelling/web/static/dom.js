// DOM helpers.

export const getElement = (selector) => document.querySelector(selector);

export function createElement(tagName, className, ...children) {
  const element = Object.assign(document.createElement(tagName), { className });
  element.append(...children);
  return element;
}

// Assigning the same text again would make a screen reader repeat it.
export function setText(selector, text) {
  const element = getElement(selector);
  if (element.textContent !== text) element.textContent = text;
}

// The visible elements whose content overflows vertically, with the focused one, or else `main`, first.
export function getVerticalScrollers() {
  const regions = [getElement(".scroll-region:focus"), getElement("main"), ...document.querySelectorAll(".scroll-region")];
  return regions.filter((element) => element?.checkVisibility() && element.scrollHeight > element.clientHeight + 1);
}

export function getHorizontalScrollers() {
  const tables = [...document.querySelectorAll("main table")];
  return tables.filter((element) => element.scrollWidth > element.clientWidth + 1);
}
