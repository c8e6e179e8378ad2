// An answer that is not submitted yet: the typed ranks or the selected choice, and the note.

export class Draft {
  // A task from the history has `ranks`, which is null for "cannot tell".
  constructor(task) {
    this.ranks = task.ranks ? [...task.ranks] : task.items.map(() => null);
    this.isSkip = task.ranks === null;
    this.note = task.note ?? "";
  }

  get hasRanks() {
    return this.ranks.some((rank) => rank !== null);
  }

  get isComplete() {
    return this.isSkip || !this.ranks.includes(null);
  }

  // The `ranks` and `note` of an answer action.
  get answer() {
    return { ranks: this.isSkip ? null : [...this.ranks], note: this.note.trim().toWellFormed() };
  }

  differsFrom(entry) {
    const { ranks, note } = this.answer;
    return String(ranks) !== String(entry.ranks) || note !== entry.note;
  }

  // Replace all ranks. null selects "cannot tell".
  setRanks(ranks) {
    this.isSkip = ranks === null;
    this.ranks = ranks ?? this.ranks.map(() => null);
  }

  setRank(index, rank) {
    this.setRanks(this.ranks.with(index, rank));
  }
}
