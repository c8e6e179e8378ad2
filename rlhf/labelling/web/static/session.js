// The state of one rater's session: which query is displayed, and the effect of each action.

import { Card } from "./card.js";
import { Connection } from "./connection.js";
import { Draft } from "./draft.js";
import { AnswerHistory } from "./history.js";

// After this long without input, an open history no longer delays the job.
const REVIEW_TIMEOUT_MS = 120_000;
const CHANGE_DISCARDED = "Your change was discarded. To keep one, choose “Save change” before you move on.";

export class Session {
  card = null; // The displayed card.
  historyIndex = null; // The displayed history entry, or null while labelling.
  rejection = "";
  isSlow = false;
  #currentTask = null; // It stays until it is answered, even if its lease expires.
  #reopenedTasks = []; // The tasks of the undo actions in the outbox, latest first.
  #answeredTickets = new Set();
  #cards = new Map(); // By ticket: the displayed card and the preloaded ones.
  #drafts = new Map(); // By ticket. A draft outlives its card.
  #lastInputTime = performance.now();
  #hasUnreportedInput = true;

  constructor(storeId, rater, itemType, onChange) {
    Object.assign(this, { itemType, onChange });
    this.connection = new Connection(storeId, rater, () => this.#reportActivity(), () => this.#onSync());
    this.history = new AnswerHistory(this.connection, onChange);
  }

  get isReviewing() {
    return this.historyIndex !== null;
  }

  recordInput() {
    this.#lastInputTime = performance.now();
    this.#hasUnreportedInput = true;
  }

  // Answer the current query. In the history, only select: a correction needs `submitDraft`.
  chooseAnswer(ranks) {
    this.card.draft.setRanks(ranks);
    if (!this.isReviewing) this.submitDraft();
  }

  submitDraft() {
    const { task, draft, viewSeconds: seconds } = this.card;
    const { ticket, query, prompt, items } = task;
    if (this.isReviewing) {
      const correction = { ticket: createTicket(), ...draft.answer };
      this.#sendAction({ ...correction, seconds, replaces: ticket });
      this.#cards.set(correction.ticket, this.card).delete(ticket);
      Object.assign(task, correction, { wasChanged: true });
      return;
    }
    this.#sendAction({ ticket, ...draft.answer, seconds });
    this.history.pushEntry({ ticket, query, prompt, items, ...draft.answer });
    this.#answeredTickets.add(ticket);
    this.#drafts.delete(ticket);
    this.#currentTask = null;
  }

  // Cancel the latest answer and display its query, which needs no reply from the server.
  undoAnswer() {
    const { ranks, ...entry } = this.history.entries[0];
    const task = { ...entry, ticket: createTicket(), undoneAnswer: { ranks } };
    this.#sendAction({ undo: entry.ticket, lease_ticket: task.ticket });
    this.history.entries.shift();
    this.#reopenedTasks.unshift(task);
    this.#currentTask = task;
  }

  // `offset` 1 is the next older answer. Moving past the newest resumes labelling.
  moveInHistory(offset) {
    if (this.isReviewing && this.card?.draft.differsFrom(this.card.task)) this.rejection = CHANGE_DISCARDED;
    const index = (this.historyIndex ?? -1) + offset;
    this.historyIndex = index < 0 ? null : index;
    this.history.prefetchEntries(index);
  }

  // Display the card of the current task or history entry, and preload the following tasks.
  updateCards() {
    const pendingTasks = this.#getPendingTasks();
    this.#currentTask ??= pendingTasks[0] ?? null;
    const displayedTask = this.isReviewing ? this.history.entries[this.historyIndex] : this.#currentTask;
    const previousCards = this.#cards;
    this.#cards = new Map();
    for (const task of [displayedTask, this.#currentTask, ...pendingTasks]) {
      if (!task || this.#cards.has(task.ticket)) continue;
      this.#cards.set(task.ticket, previousCards.get(task.ticket) ?? this.#createCard(task));
    }
    const card = this.#cards.get(displayedTask?.ticket) ?? null;
    if (card !== this.card) {
      this.card?.leaveView();
      this.card = card;
      card?.enterView(this.isSlow);
    }
    previousCards.forEach(({ player }, ticket) => this.#cards.has(ticket) || player?.releaseDecoders());
  }

  #getPendingTasks() {
    const { outbox, reply } = this.connection;
    const unsentUndos = new Set(outbox.map((action) => action.lease_ticket));
    const unsentAnswers = new Set(outbox.map((action) => action.ticket));
    this.#reopenedTasks = this.#reopenedTasks.filter(({ ticket }) => unsentUndos.has(ticket));
    return [...this.#reopenedTasks, ...(reply?.tasks ?? [])].filter(
      ({ ticket }) => !this.#answeredTickets.has(ticket) && !unsentAnswers.has(ticket),
    );
  }

  #createCard(task) {
    const draft = this.#drafts.get(task.ticket) ?? new Draft(task);
    if (!("ranks" in task)) this.#drafts.set(task.ticket, draft);
    return new Card(task, draft, this.itemType, this.onChange);
  }

  #sendAction(action) {
    this.connection.enqueueAction(action);
    this.rejection = "";
  }

  #reportActivity() {
    const isActive = this.#hasUnreportedInput;
    this.#hasUnreportedInput = false;
    const hasRecentInput = performance.now() - this.#lastInputTime < REVIEW_TIMEOUT_MS;
    return { is_active: isActive, is_reviewing: this.isReviewing && hasRecentInput };
  }

  #onSync() {
    const { error, reply, outbox } = this.connection;
    if (!error) {
      if (reply.rejections.length) this.#discardLocalState(reply.rejections[0]);
      const isCurrent = ({ ticket }) => ticket === this.#currentTask?.ticket;
      if (reply.job?.state === "finished" && !outbox.length && !reply.tasks.some(isCurrent)) {
        this.#currentTask = null;
      }
      if (!outbox.length) this.history.prefetchEntries(this.historyIndex ?? 0);
      this.#cards.forEach((card) => card.player?.retryPlayback());
    }
    this.onChange();
  }

  // After a rejected action, only the server knows which answers are stored.
  #discardLocalState(reason) {
    this.rejection = `Not saved: ${reason}.`;
    this.history = new AnswerHistory(this.connection, this.onChange);
    this.historyIndex = null;
    this.#answeredTickets.clear();
  }
}

// `crypto.randomUUID` is unavailable over plain HTTP, which --share uses.
function createTicket() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
