// The entry point: it gets the rater's name, and connects the buttons and keys to a session.

import { MIN_VIEW_MS } from "./card.js";
import { getElement } from "./dom.js";
import { handleKeyDown } from "./keyboard.js";
import { Session } from "./session.js";
import { renderPage, renderScrollHints } from "./view.js";

const ANONYMOUS_RATER = "anonymous";
const pageData = document.body.dataset;
let session;
let lastUndoTime = -Infinity;

// By button id.
const ACTIONS = {
  left: () => session.chooseAnswer([1, 2]),
  right: () => session.chooseAnswer([2, 1]),
  equal: () => session.chooseAnswer(session.card.items.map(() => 1)),
  skip: () => session.chooseAnswer(null),
  submit: () => session.submitDraft(),
  undo: () => session.undoAnswer(),
  back: () => session.moveInHistory(1),
  forward: () => session.moveInHistory(-1),
  resume: () => session.moveInHistory(-Infinity),
  clear: () => session.card.clearRanks(),
  annotate: () => Object.assign(getElement("#note"), { hidden: false }).focus(),
  raw: () => (pageData.raw = pageData.raw !== "true"),
  pause: () => session.card.player.togglePause(),
  slow: () => session.card.player.setSlowMotion((session.isSlow = !session.isSlow)),
};

// Whether `event` would answer or undo a query that the rater has had no time to see.
function isPremature(button, event) {
  const isDoubleClick = event.detail > 1;
  if (button.id === "undo") return isDoubleClick || event.timeStamp < lastUndoTime + MIN_VIEW_MS;
  if (!button.closest(".answers") || !["appearing", "ready", "broken"].includes(pageData.state)) return false;
  return isDoubleClick || !session.card.wasViewedBefore(event.timeStamp);
}

function activateButton(button, event) {
  if (isPremature(button, event)) {
    getElement("#toast").animate({ opacity: [1, 1, 0] }, 1200);
    return;
  }
  if (button.disabled) return;
  if (button.id === "undo") lastUndoTime = performance.now();
  if (button.closest(".answers")) {
    button.animate({ boxShadow: ["0 0 0 5px var(--success)", "0 0 0 5px transparent"] }, 400);
  }
  if (button.id !== "annotate") getElement("#note").blur();
  ACTIONS[button.id]();
  updatePage();
}

function updatePage() {
  if (pageData.state === "naming") return;
  session.updateCards();
  renderPage(session);
}

// The form reloads the page with `?rater=NAME`.
function showNameForm() {
  pageData.state = "naming";
  getElement("#name-form").hidden = false;
  getElement("#message").hidden = true;
  getElement("#name").value = session?.connection.rater ?? "";
  getElement("#name").focus();
  getElement("#name").select();
}

function startSession(rater) {
  session = new Session(pageData.store, rater, pageData.itemType, updatePage);
  getElement("#rater").textContent = rater;
  getElement("#rater").onclick = showNameForm;
  for (const id in ACTIONS) getElement(`#${id}`).onclick = (event) => activateButton(event.currentTarget, event);
  getElement("#note").oninput = ({ target }) => {
    if (session.card) session.card.draft.note = target.value;
    updatePage();
  };
  for (const type of ["keydown", "pointerdown", "wheel"]) addEventListener(type, () => session.recordInput());
  addEventListener("keydown", (event) => {
    if (pageData.state === "naming") return;
    handleKeyDown(event, session.card, activateButton);
    updatePage();
  });
  // A clicked control must not take the focus, or Space and Enter would activate it again.
  addEventListener("mousedown", (event) => event.target.closest("button, summary") && event.preventDefault());
  getElement("main").onscroll = renderScrollHints;
  // Resizing changes what scrolls, and so which keys answer.
  const resizeObserver = new ResizeObserver(() => setTimeout(updatePage));
  for (const selector of ["main", "#card-container"]) resizeObserver.observe(getElement(selector));
  session.connection.syncWithServer();
}

const requestedName = new URLSearchParams(location.search).get("rater")?.trim();
if (requestedName) localStorage.setItem("rater", requestedName);
const rater = localStorage.getItem("rater") ?? ANONYMOUS_RATER;
if (rater === ANONYMOUS_RATER && "requiresName" in pageData) showNameForm();
else startSession(rater);
