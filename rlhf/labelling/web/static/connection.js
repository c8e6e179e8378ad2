// The connection to the server. An action stays in localStorage until the server has it on disk,
// so neither a closed tab nor a stopped server loses one. The keys and the actions' fields are a
// stored format: see protocol.py.

const POLL_INTERVAL_MS = 1000;
const TIMEOUT_MS = 15000;
const MAX_ACTIONS_PER_REQUEST = 50;

export class Connection {
  reply = null; // The reply to the latest successful sync.
  error = null; // The reason that the latest sync failed.
  #isSyncing = false;
  #lastActionTime = 0;
  #timerId;

  // `getActivity` returns extra fields for a sync request. `onSync` runs after each attempt.
  constructor(storeId, rater, getActivity, onSync) {
    Object.assign(this, { storeId, rater, getActivity, onSync });
    addEventListener("pagehide", () => {
      const fields = { actions: this.#getNextBatch(), is_closing: true };
      this.postJson("sync", fields, { keepalive: true }).catch(() => {});
    });
  }

  // The unsent actions, oldest first. Each has its own key, so tabs cannot overwrite each other's.
  get outbox() {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(`${this.storeId}:`));
    return keys.sort().flatMap((key) => JSON.parse(localStorage.getItem(key)) ?? []);
  }

  enqueueAction(action) {
    this.#lastActionTime = Math.max(Date.now(), this.#lastActionTime + 1);
    const key = `${this.storeId}:${this.#lastActionTime}:${action.ticket ?? action.undo}`;
    localStorage.setItem(key, JSON.stringify({ ...action, rater: this.rater, key }));
    this.syncWithServer();
  }

  async syncWithServer() {
    if (this.#isSyncing) return;
    this.#isSyncing = true;
    clearTimeout(this.#timerId);
    const actions = this.#getNextBatch();
    const cachedTasks = new Map(this.reply?.tasks.map((task) => [task.ticket, task]));
    try {
      const fields = { actions, cached_tickets: [...cachedTasks.keys()], ...this.getActivity() };
      const response = await this.postJson("sync", fields);
      if (response.ok) this.#acknowledgeActions(actions, await response.json(), cachedTasks);
      else this.error = await response.text();
    } catch {
      this.error = "The server cannot be reached. This page keeps trying.";
    }
    this.#isSyncing = false;
    const hasBacklog = !this.error && this.outbox.length > 0;
    this.#timerId = setTimeout(() => this.syncWithServer(), hasBacklog ? 0 : POLL_INTERVAL_MS);
    this.onSync();
  }

  postJson(path, fields, options) {
    const body = JSON.stringify({ store: this.storeId, rater: this.rater, ...fields });
    const headers = { "Content-Type": "application/json" };
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    return fetch(path, { method: "POST", headers, body, signal, ...options });
  }

  #getNextBatch() {
    return this.outbox.slice(0, MAX_ACTIONS_PER_REQUEST);
  }

  #acknowledgeActions(actions, reply, cachedTasks) {
    actions.forEach(({ key }) => localStorage.removeItem(key));
    this.reply = { ...reply, tasks: reply.tasks.map((task) => cachedTasks.get(task.ticket) ?? task) };
    this.error = null;
  }
}
