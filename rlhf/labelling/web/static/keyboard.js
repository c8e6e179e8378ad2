// Key bindings. An arrow key answers only if nothing scrolls along its axis. Letters always answer.

import { getHorizontalScrollers, getVerticalScrollers, getElement } from "./dom.js";

const SCROLL_STEP_PX = 60;
const BUTTON_IDS = {
  arrowleft: "left", arrowright: "right", arrowup: "equal", arrowdown: "skip",
  l: "left", r: "right", e: "equal", c: "skip", enter: "submit",
  u: "undo", backspace: "undo", b: "back", f: "forward", escape: "resume",
  n: "annotate", t: "raw", " ": "pause", s: "slow",
};

// The key to display on each answer button.
export function getAnswerKeyLabels() {
  const [left, right] = getHorizontalScrollers().length ? "LR" : "←→";
  const [equal, skip] = getVerticalScrollers().length ? "EC" : "↑↓";
  return { left, right, equal, skip };
}

// `activateButton(button, event)` performs a button's action, unless the button is disabled.
export function handleKeyDown(event, card, activateButton) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.isComposing) return;
  const key = event.key?.toLowerCase(); // Autofill sends events with no key.
  if (event.target.matches("input")) {
    if (key === "enter" || key === "escape") event.target.blur();
    return;
  }
  if ((key === "enter" || key === " ") && event.target.matches("button, summary")) {
    if (event.repeat) event.preventDefault();
    return; // The browser activates the focused element.
  }
  if (editRanks(key, event, card) || scrollContent(key, event, card)) return event.preventDefault();
  const button = Object.hasOwn(BUTTON_IDS, key) && getElement(`#${BUTTON_IDS[key]}`);
  if (!button?.offsetParent) return;
  event.preventDefault();
  if (!event.repeat) activateButton(button, event);
}

// Returns whether `key` is a rank-editing key of `card`.
function editRanks(key, event, card) {
  if (!card?.isRanking || !/^([1-9]|arrowleft|arrowright|backspace)$/.test(key)) return false;
  if (event.repeat) return true;
  if (key === "backspace") card.eraseRank();
  else if (key.startsWith("arrow")) card.moveCursor(key === "arrowleft" ? -1 : 1);
  else card.typeRank(Number(key));
  return true;
}

// Returns whether `key` is a reading key for content that overflows, even at the end of its range.
function scrollContent(key, event, card) {
  if (key === "arrowleft" || key === "arrowright") {
    const tables = getHorizontalScrollers();
    tables.forEach((table) => table.scrollBy(key === "arrowleft" ? -SCROLL_STEP_PX : SCROLL_STEP_PX, 0));
    return tables.length > 0;
  }
  const [scroller] = getVerticalScrollers();
  if (!scroller || (key === " " && card?.player)) return false;
  const pageHeight = 0.9 * scroller.clientHeight;
  const offset = {
    arrowup: -SCROLL_STEP_PX, arrowdown: SCROLL_STEP_PX,
    pageup: -pageHeight, pagedown: pageHeight, " ": event.shiftKey ? -pageHeight : pageHeight,
    home: -scroller.scrollHeight, end: scroller.scrollHeight,
  }[key];
  if (offset) scroller.scrollBy(0, offset);
  return Boolean(offset);
}
