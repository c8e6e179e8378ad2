// Renders a session into the page's fixed elements.

import { getElement, setText } from "./dom.js";
import { getAnswerKeyLabels } from "./keyboard.js";
import { getMessage, getPageState, getSaveStatus, getWarning } from "./status.js";

const SCROLL_HINT_MARGIN_PX = 12;
const pageData = document.body.dataset;

export function renderPage(session) {
  const { card } = session;
  pageData.state = getPageState(session);
  pageData.reviewing = session.isReviewing;
  pageData.ranking = card?.isRanking ?? false;
  if (card) pageData.query = card.task.query;
  else delete pageData.query;
  card?.renderRanks();
  renderStatus(session);
  renderNote(card);
  renderButtons(session);
  renderScrollHints();
}

// Overlay scrollbars are invisible at rest, so the page says when content is out of view.
export function renderScrollHints() {
  const { scrollTop, scrollHeight, clientHeight } = getElement("main");
  pageData.moreAbove = scrollTop > SCROLL_HINT_MARGIN_PX;
  pageData.moreBelow = scrollHeight - clientHeight - scrollTop > SCROLL_HINT_MARGIN_PX;
}

function renderStatus(session) {
  const { reply, outbox } = session.connection;
  const saveStatus = getSaveStatus(pageData.state, session);
  pageData.saved = reply !== null && !outbox.length;
  pageData.offline = saveStatus.startsWith("Offline");
  setText("#saved", saveStatus);
  if (reply) {
    const { completed_count: completedCount, total_count: totalCount } = reply;
    setText("#count", `${completedCount.toLocaleString()} of ${totalCount.toLocaleString()}`);
    getElement("#progress").value = totalCount ? completedCount / totalCount : 0;
  }
  const { title, explanation } = getMessage(pageData.state, session);
  getElement("#message").hidden = !title;
  setText("#message h2", title);
  setText("#message p", explanation);
  const texts = { "#banner": getWarning(pageData.state, session), "#notice": getNotice(session) };
  for (const [selector, text] of Object.entries(texts)) {
    setText(selector, text);
    getElement(selector).hidden = !text;
  }
}

// Says which earlier answer the displayed query belongs to.
function getNotice({ card, isReviewing, historyIndex }) {
  if (!card) return "";
  const { ranks, undoneAnswer, wasChanged } = card.task;
  if (!isReviewing) return undoneAnswer ? `Undone: “${describeAnswer(undoneAnswer.ranks)}”. Answer again.` : "";
  const position = historyIndex ? `${historyIndex + 1} answers back` : "Your last answer";
  const unsavedSuffix = card.draft.differsFrom(card.task) ? " Your change is not saved yet." : "";
  return `${position}: ${wasChanged ? "changed to " : ""}“${describeAnswer(ranks)}”.${unsavedSuffix}`;
}

function describeAnswer(ranks) {
  const buttonId = getAnswerButtonId(ranks);
  return buttonId ? getElement(`#${buttonId} .label`).innerText.trim() : `Ranks ${ranks.join(", ")}`;
}

// The id of the one button that gives `ranks`, or null if there is none.
function getAnswerButtonId(ranks) {
  if (ranks === null) return "skip";
  if (ranks.includes(null)) return null;
  if (new Set(ranks).size === 1) return "equal";
  return ranks.length > 2 ? null : ranks[0] < ranks[1] ? "left" : "right";
}

function renderNote(card) {
  const input = getElement("#note");
  if (input.value !== (card?.draft.note ?? "")) input.value = card?.draft.note ?? "";
  input.hidden = !input.value && document.activeElement !== input;
}

function renderButtons(session) {
  const { card, isReviewing, historyIndex, history, connection: { reply } } = session;
  const { state } = pageData;
  const isReadOnly = reply?.is_server_stopping && reply.job?.state === "finished";
  const isReady = state === "ready" && !(isReadOnly && isReviewing);
  const hasTypedRanks = !isReviewing && card?.draft.hasRanks;
  const canSubmit = isReady || (state === "broken" && card.draft.isSkip);
  const enabledButtons = {
    left: isReady,
    right: isReady,
    equal: isReady && !hasTypedRanks,
    skip: (isReady || state === "broken") && !hasTypedRanks,
    submit: canSubmit && card.draft.isComplete && (!isReviewing || card.draft.differsFrom(card.task)),
    undo: history.entries.length && !isReviewing && !isReadOnly,
    back: (historyIndex ?? -1) + 1 < history.entries.length,
    clear: card?.draft.hasRanks,
    annotate: card,
    pause: ["appearing", "ready", "playback-paused"].includes(state),
    slow: card?.player,
  };
  for (const [id, isEnabled] of Object.entries(enabledButtons)) getElement(`#${id}`).disabled = !isEnabled;
  const selectedId = isReviewing && getAnswerButtonId(card.draft.answer.ranks);
  for (const [id, key] of Object.entries(getAnswerKeyLabels())) {
    setText(`#${id} kbd`, key);
    getElement(`#${id}`).ariaPressed = isReviewing ? id === selectedId : null;
  }
  setText("#submit .label", isReviewing ? "Save change" : "Save ranking");
  setText("#pause .label", state === "playback-paused" ? "Play to answer" : "Pause");
  getElement("#pause").ariaPressed = state === "playback-paused";
  getElement("#slow").ariaPressed = session.isSlow;
  getElement("#raw").ariaPressed = pageData.raw === "true";
}
