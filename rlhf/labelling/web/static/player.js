// The clips of one query. They load before they are displayed, and start and loop together.

const SLOW_PLAYBACK_RATE = 0.25;
const MAX_DRIFT_SECONDS = 0.05;

export class Player {
  hasStarted = false; // Every clip has begun to play since `enterView`.
  hasFailed = false;
  isPaused = false;
  #isDisplayed = false;

  constructor(clipIds, onChange) {
    this.onChange = onChange;
    this.videos = clipIds.map((clipId) => this.#createVideo(clipId));
  }

  enterView(isSlow) {
    this.#isDisplayed = true;
    this.setSlowMotion(isSlow);
    this.#playVideos();
  }

  leaveView() {
    this.#isDisplayed = this.hasStarted = this.isPaused = false;
    this.videos.forEach((video) => video.pause());
  }

  setSlowMotion(isSlow) {
    for (const video of this.videos) {
      video.playbackRate = video.defaultPlaybackRate = isSlow ? SLOW_PLAYBACK_RATE : 1;
    }
  }

  togglePause() {
    this.isPaused = !this.isPaused;
    if (this.isPaused) this.videos.forEach((video) => video.pause());
    else this.#playVideos();
  }

  // Recover from a failed download, or from the browser pausing the clips of a hidden tab.
  retryPlayback() {
    this.videos.filter((video) => video.error).forEach((video) => video.load());
    this.#playVideos();
  }

  // Browsers limit the number of decoders, and garbage collection frees them late.
  releaseDecoders() {
    for (const video of this.videos) {
      video.removeAttribute("src");
      video.load();
    }
  }

  #createVideo(clipId) {
    const video = document.createElement("video");
    Object.assign(video, { muted: true, playsInline: true, preload: "auto" });
    video.src = `clips/${encodeURIComponent(clipId)}.mp4`;
    video.oncanplay = video.onended = () => this.#playVideos();
    video.onloadedmetadata = () => {
      video.parentElement.style.setProperty("--aspect-ratio", video.videoWidth / video.videoHeight);
      this.#playVideos(); // Mobile browsers load no further until `play` is called.
    };
    video.onerror = () => this.#updateState({ hasFailed: true, hasStarted: false });
    return video;
  }

  // A clip that ends early restarts only when all have ended, so the loop does not drift.
  #playVideos() {
    if (!this.#isDisplayed || this.isPaused || this.videos.some((video) => !video.readyState)) return;
    const unfinished = this.videos.filter((video) => !video.ended);
    Promise.all((unfinished.length ? unfinished : this.videos).map((video) => video.play())).then(
      () => this.#isDisplayed && !this.hasStarted && this.#markStarted(),
      (error) => error.name === "NotAllowedError" && this.#updateState({ isPaused: true }),
    );
  }

  // A clip that loaded first may have started before the others.
  #markStarted() {
    const times = this.videos.map((video) => video.currentTime);
    if (Math.max(...times) - Math.min(...times) > MAX_DRIFT_SECONDS) {
      this.videos.forEach((video) => (video.currentTime = 0));
    }
    this.#updateState({ hasStarted: true, hasFailed: false });
  }

  #updateState(changes) {
    Object.assign(this, changes);
    this.onChange();
  }
}
