// The view of one query: its prompt, its items and, for three or more items, their rank buttons.

import { createElement, getElement } from "./dom.js";
import { Player } from "./player.js";

// An answer that arrives sooner after a query appears is a repeated key press, not a judgment.
export const MIN_VIEW_MS = 400;
const MIN_VISIBLE_ITEM_PX = 80;
const PAIR_TITLES = [["Left", "First"], ["Right", "Second"]];

export class Card {
  cursorIndex = 0; // The item that receives a typed rank.
  #visibleSince = null;
  #earlierViewMs = 0;
  #isViewed = false;
  #isDisplayed = false;
  #frameId = null;
  #timerId;

  constructor(task, draft, itemType, onChange) {
    Object.assign(this, { task, draft, onChange, isRanking: task.items.length > 2 });
    this.player = itemType === "clips" ? new Player(task.items, () => this.#onPlayerChange()) : null;
    const contents = this.player?.videos ?? task.items.map((html) => parseHtml("div", "response", html));
    this.items = contents.map((content, index) => this.#createItem(content, index));
    const prompt = task.prompt ? parseHtml("section", "prompt", task.prompt) : "";
    this.element = createElement("div", "card", prompt, createElement("div", "items", ...this.items));
  }

  get state() {
    if (this.player?.isPaused && !this.player.hasFailed) return "playback-paused";
    if (this.player && !this.player.hasStarted && !this.player.hasFailed) return "loading";
    if (!this.#isViewed) return "appearing";
    return this.player?.hasFailed ? "broken" : "ready";
  }

  get viewSeconds() {
    const currentViewMs = this.#visibleSince === null ? 0 : performance.now() - this.#visibleSince;
    return Math.round(this.#earlierViewMs + currentViewMs) / 1000;
  }

  // An input event may be handled long after it occurred, so its own timestamp decides.
  wasViewedBefore(timeStamp) {
    return this.#isViewed && timeStamp >= this.#visibleSince + MIN_VIEW_MS;
  }

  enterView(isSlow) {
    this.#isDisplayed = true;
    getElement("#card-container").replaceChildren(this.element);
    getElement("main").scrollTop = 0;
    const visibleHeight = getElement("main").getBoundingClientRect().bottom - this.items[0].getBoundingClientRect().top;
    if (visibleHeight < MIN_VISIBLE_ITEM_PX) {
      this.element.querySelector(".message:last-child")?.scrollIntoView(); // The latest turn.
    }
    if (this.player) this.player.enterView(isSlow);
    if (!this.player || this.player.hasFailed) this.#startViewTimer();
  }

  leaveView() {
    cancelAnimationFrame(this.#frameId);
    clearTimeout(this.#timerId);
    this.#earlierViewMs = this.viewSeconds * 1000;
    this.#visibleSince = this.#frameId = null;
    this.#isViewed = this.#isDisplayed = false;
    this.player?.leaveView();
    this.element.remove();
  }

  typeRank(rank) {
    if (rank > this.items.length) return;
    this.draft.setRank(this.cursorIndex, rank);
    this.moveCursor(1);
  }

  eraseRank() {
    if (this.draft.ranks[this.cursorIndex] === null) this.moveCursor(-1);
    this.draft.setRank(this.cursorIndex, null);
  }

  clearRanks() {
    this.draft.setRanks(this.items.map(() => null));
    this.cursorIndex = 0;
  }

  moveCursor(offset) {
    this.cursorIndex = Math.max(0, Math.min(this.items.length - 1, this.cursorIndex + offset));
    this.items[this.cursorIndex].firstChild.scrollIntoView({ block: "nearest" });
  }

  renderRanks() {
    this.items.forEach((item, index) => {
      item.classList.toggle("cursor", this.isRanking && index === this.cursorIndex);
      item.querySelectorAll(".ranks button").forEach((button, buttonIndex) => {
        button.setAttribute("aria-pressed", this.draft.ranks[index] === buttonIndex + 1);
      });
    });
  }

  #onPlayerChange() {
    if (this.#isDisplayed && (this.player.hasStarted || this.player.hasFailed)) this.#startViewTimer();
    this.onChange();
  }

  // The timer starts at the first frame that paints the card, which a hidden tab postpones.
  #startViewTimer() {
    this.#frameId ??= requestAnimationFrame(() => {
      this.#visibleSince = performance.now();
      this.#timerId = setTimeout(() => {
        this.#isViewed = true;
        this.onChange();
      }, MIN_VIEW_MS + 5); // The margin covers the browser's rounding of timestamps.
    });
  }

  #createItem(content, index) {
    const header = this.isRanking ? this.#createRankButtons(index) : createPairTitle(index);
    return createElement("section", "item", header, content);
  }

  #createRankButtons(index) {
    const buttons = this.task.items.map((_, buttonIndex) => {
      const button = createElement("button", "", buttonIndex + 1);
      button.onclick = () => {
        this.draft.setRank(index, buttonIndex + 1);
        this.cursorIndex = index;
        this.onChange();
      };
      return button;
    });
    return createElement("div", "ranks", createElement("h2", "role", "Rank"), ...buttons);
  }
}

function createPairTitle(index) {
  const [sideBySide, stacked] = PAIR_TITLES[index];
  const titles = [createElement("span", "side-by-side", sideBySide), createElement("span", "stacked", stacked)];
  return createElement("h2", "role", ...titles);
}

// `html` comes from rlhf.markup on the server, which escapes all stored text.
function parseHtml(tagName, className, html) {
  return Object.assign(createElement(tagName, className), { innerHTML: html });
}
