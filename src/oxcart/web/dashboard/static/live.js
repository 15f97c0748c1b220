// Fetches the page again and again, but never changes it under the reader's hands.
import { showSelection } from "./actions.js";
import { morph } from "./morph.js";
import { localiseTimes, timeOf } from "./times.js";

const EVERY_MS = 2000;
const DEADLINE_MS = 15000;
const AIMING_MS = 1500;

const main = document.getElementById("main");
const button = document.getElementById("live");
const banner = document.getElementById("banner");
let isPaused = sessionStorage.getItem("oxcart-paused") === "true";
let isFetching = false;
let updatedAt = Date.now();
let aimedAt = 0;

function reasonToHold() {
  if (isPaused) return "Paused";
  if (document.querySelector("dialog[open]")) return "Paused while you decide";
  if (main.querySelector("[type=checkbox]:checked") || String(getSelection())) {
    return "Paused while you select";
  }
  const fields = [...main.querySelectorAll("input:not([type=checkbox]), textarea, select")];
  const isEdited = (field) => field.value !== (field.defaultValue ?? field.value);
  if (fields.some((field) => field === document.activeElement || isEdited(field))) {
    return "Paused while you type";
  }
  return "";
}

function showStatus() {
  const reason = reasonToHold();
  const isCutOff = !banner.hidden || main.querySelector("[data-problem]");
  button.textContent = reason || (isCutOff ? "Cut off" : "Live");
  button.className = reason ? "paused" : isCutOff ? "dead" : "done";
}

// A row must not move from under a pointer that is about to click it.
function isHeld() {
  return document.hidden || reasonToHold() || Date.now() - aimedAt < AIMING_MS;
}

export async function refresh({ forced = false } = {}) {
  if (isFetching || !("live" in main.dataset) || (!forced && isHeld())) return;
  isFetching = true;
  try {
    const page = await fetchPage();
    banner.hidden = true;
    if (forced || !isHeld()) show(page);
  } catch (error) {
    // A page that is itself about the problem needs no banner.
    banner.hidden = Boolean(main.querySelector("[data-problem]"));
    const text = `Updates are cut off, so this is as of ${timeOf(updatedAt, "time")}. ${error.message}`;
    // A screen reader would read each assignment aloud.
    if (banner.textContent !== text) banner.textContent = text;
  } finally {
    isFetching = false;
    showStatus();
  }
}

async function fetchPage() {
  const response = await fetch(location.href, {
    headers: { Accept: "text/html", "X-Refresh": "yes" },
    signal: AbortSignal.timeout(DEADLINE_MS),
  }).catch(() => Promise.reject(new Error("The server does not answer.")));
  if (response.redirected) throw new Error("The session has ended; reload to sign in.");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.ok && page.getElementById("main")) return page;
  throw new Error(page.querySelector("[data-problem]")?.textContent ?? `The server answered ${response.status}.`);
}

function show(page) {
  localiseTimes(page);
  for (const id of ["main", "nav"]) morph(document.getElementById(id), page.getElementById(id));
  document.title = page.title;
  updatedAt = Date.now();
  showSelection();
}

if ("live" in main.dataset) {
  button.hidden = false;
  showStatus();
  setInterval(refresh, EVERY_MS);
  document.addEventListener("visibilitychange", () => refresh());
  for (const event of ["focusin", "focusout", "input", "change", "selectionchange", "close"]) {
    document.addEventListener(event, () => setTimeout(showStatus), true);
  }
  main.addEventListener("pointermove", ({ target }) => {
    if (target.closest("[data-row]")) aimedAt = Date.now();
  });
  button.addEventListener("click", () => {
    isPaused = !isPaused;
    sessionStorage.setItem("oxcart-paused", isPaused);
    showStatus();
    refresh();
  });
}
