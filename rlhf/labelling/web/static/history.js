// The rater's own answers, newest first: those given in this tab, then pages from the server.
// An entry is a task (`ticket`, `query`, `prompt`, `items`) with its `ranks` and `note`.

const PREFETCH_MARGIN = 5;

export class AnswerHistory {
  entries = [];
  #knownQueries = new Set(); // For these query ids, this tab's state supersedes the server's.
  #cursor = null;
  #isComplete = false;
  #isLoading = false;

  constructor(connection, onLoad) {
    Object.assign(this, { connection, onLoad });
  }

  pushEntry(entry) {
    this.#knownQueries.add(entry.query);
    this.entries.unshift(entry);
  }

  // Load the next page if `index` is near the end of the entries. A failure is retried later.
  async prefetchEntries(index) {
    if (this.#isComplete || this.#isLoading || index + PREFETCH_MARGIN < this.entries.length) return;
    this.#isLoading = true;
    const page = await this.connection
      .postJson("history", { before: this.#cursor })
      .then((response) => response.json())
      .catch(() => null);
    this.#isLoading = false;
    if (!page) return;
    this.entries.push(...page.entries.filter(({ query }) => !this.#knownQueries.has(query)));
    page.entries.forEach(({ query }) => this.#knownQueries.add(query));
    this.#cursor = page.cursor;
    this.#isComplete = page.cursor === null;
    this.onLoad();
  }
}
