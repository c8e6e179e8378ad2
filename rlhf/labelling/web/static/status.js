// The page's state, and the texts that describe it.

const SERVER_STOPPED = "The server was stopped. Answers wait in this browser until it is restarted.";

// The value of `body[data-state]`.
export function getPageState({ card, connection: { reply, error, outbox } }) {
  if (card) return error && card.state === "broken" ? "loading" : card.state;
  if (!reply) return error ? "offline" : "loading";
  const jobState = reply.job?.state;
  const isComplete = reply.completed_count >= reply.total_count;
  if (!outbox.length && (jobState ? jobState === "finished" : isComplete)) return "finished";
  if (reply.is_server_stopping) return "stopped";
  if (error) return "offline";
  if (outbox.length) return "loading";
  if (jobState !== "running") return jobState ?? "waiting";
  return isComplete && reply.total_count > 0 ? "answered" : "waiting";
}

// The title and the explanation of a state that displays no query.
export function getMessage(state, { itemType, connection: { reply, error } }) {
  const jobNote = (!error || state === "finished") && reply?.job?.note;
  const stopReason = reply?.job?.state === "stopped" ? "The job stopped early." : "The server was stopped.";
  const [title, explanation] = {
    waiting: [`Waiting for ${itemType === "clips" ? "clips" : "responses"}`, "The next query will appear here."],
    answered: ["All queries are answered", "The job is running. You can still undo or change an answer."],
    paused: ["Paused", "The next query will appear here when the job continues."],
    finished: ["Finished", "Every answer is saved. You can close this tab."],
    stopped: ["Stopped", `${stopReason} Labelling continues here when it is restarted.`],
    offline: ["Offline", "Nothing is lost: labelling continues here when the server is back."],
  }[state] ?? ["", ""];
  return { title, explanation: title && (jobNote || explanation) };
}

// The most important problem, or "" if there is none.
export function getWarning(state, { card, rejection, connection: { reply, error } }) {
  if (rejection) return rejection;
  if (state === "finished" || state === "stopped") return "";
  if (reply?.is_server_stopping) return SERVER_STOPPED;
  if (error) return error;
  if (state === "broken") return "A clip cannot be played. Choose “Cannot tell” to continue.";
  const job = card && reply?.job;
  if (job?.state === "paused") return job.note || "The job is paused.";
  if (job?.state === "stopped") return "The job has stopped. Answers are saved for when it is resumed.";
  return "";
}

export function getSaveStatus(state, { connection: { reply, error, outbox } }) {
  if (!error || state === "finished") return outbox.length ? "Saving…" : reply ? "Saved" : "";
  if (outbox.length) return `Offline, ${outbox.length} to send`;
  return reply?.is_server_stopping ? "Saved" : "Offline";
}
