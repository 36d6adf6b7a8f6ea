// Keeps a page up to date without moving the reader, and shows actions in a dialog. The server draws all the HTML.

/** The server sends an event at least every few seconds, so a longer silence is a lost connection. */
const SILENCE_MS = 10_000;
const RETRY_MS = 2_000;
const TYPING_MS = 150;
/** A browser opens only six connections to one server, for all its windows. The others are for pages and actions. */
const SLOTS = 4;
/** A log that is scrolled to within this of its end follows new lines. */
const FOLLOW_PX = 24;

const main = /** @type {HTMLElement} */ (document.getElementById("main"));
const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("dialog"));

/** @type {EventSource | undefined} */
let stream;
/** When the stream is given up, or opened again. */
let timer = 0;
let typing = 0;
/** Counts the requests of the dialog, so that a late question does not replace a newer one. A report is always shown. */
let asked = 0;

/**
 * Set while this page may keep a stream open, and gives that right up.
 * @type {((value?: unknown) => void) | undefined}
 */
let releaseSlot;

/** @param {"live" | "lost" | "slow" | "busy" | "signed-out"} state */
function report(state) {
  document.body.dataset.connection = state;
}

/** @param {number} delay */
function reconnectAfter(delay) {
  clearTimeout(timer);
  timer = setTimeout(() => {
    if (stream) report("lost");
    connect();
  }, delay);
}

function disconnect() {
  clearTimeout(timer);
  stream?.close();
  stream = undefined;
}

/** @param {number} slot */
function claimSlot(slot) {
  if (releaseSlot || slot === SLOTS) return;
  navigator.locks.request(`stream-${slot}`, { ifAvailable: true }, (lock) => {
    if (!lock) return claimSlot(slot + 1);
    if (releaseSlot || document.hidden) return;
    return new Promise((resolve) => {
      releaseSlot = resolve;
    });
  });
}

/** A hidden tab has no stream. A visible one that finds no slot closes each after its first event, and opens another. */
function connect() {
  disconnect();
  if (document.hidden) {
    releaseSlot?.();
    releaseSlot = undefined;
    return;
  }
  claimSlot(0);
  stream = new EventSource(location.pathname + location.search);
  reconnectAfter(SILENCE_MS);
  stream.addEventListener("page", (event) => show(JSON.parse(event.data)));
  for (const name of ["page", "same", "slow"]) {
    stream.addEventListener(name, () => {
      report(name === "slow" ? "slow" : "live");
      if (!releaseSlot) disconnect();
      reconnectAfter(releaseSlot ? SILENCE_MS : RETRY_MS);
    });
  }
  for (const name of /** @type {const} */ (["error", "busy", "signed-out"])) {
    stream.addEventListener(name, () => {
      disconnect();
      report(name === "error" ? "lost" : name);
      reconnectAfter(name === "error" ? RETRY_MS : SILENCE_MS);
    });
  }
}

/** @param {string} html */
function parse(html) {
  return new DOMParser().parseFromString(html, "text/html").body;
}

/** @param {{title: string, html: string}} page */
function show({ title, html }) {
  const focused = document.activeElement;
  const log = main.querySelector("[data-follow]");
  const follows = !log || log.scrollHeight - log.scrollTop - log.clientHeight < FOLLOW_PX;
  document.title = title;
  patchChildren(main, parse(html));
  // An element loses the focus when it is moved.
  if (focused instanceof HTMLElement && focused.isConnected) focused.focus({ preventScroll: true });
  if (follows) followLog();
}

function followLog() {
  const log = main.querySelector("[data-follow]");
  log?.scrollTo({ top: log.scrollHeight });
}

/**
 * What tells a node from its siblings. Those with the same key are matched in order.
 * @param {Node} node
 */
function keyOf(node) {
  return node instanceof Element ? `${node.nodeName} ${node.id} ${node.getAttribute("data-key")}` : node.nodeName;
}

/**
 * Makes an element's children those of another, and keeps each node that it can. That keeps the scroll position, a
 * selection, and whatever has been typed or opened.
 * @param {Element} current
 * @param {Element} wanted
 */
function patchChildren(current, wanted) {
  const spare = Map.groupBy(current.childNodes, keyOf);
  const pairs = [...wanted.childNodes].map((node) => ({ node, kept: spare.get(keyOf(node))?.shift() }));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = current.firstChild;
  for (const { node, kept } of pairs) {
    if (kept && kept === next) next = kept.nextSibling;
    else current.insertBefore(kept ?? node, next);
    if (kept) patch(kept, node);
  }
}

/**
 * @param {Node} current
 * @param {Node} wanted
 */
function patch(current, wanted) {
  // A parsed document runs no script, so its `noscript` has elements that would show.
  if (current.nodeName === "NOSCRIPT" || current.isEqualNode(wanted)) return;
  if (!(current instanceof Element && wanted instanceof Element)) {
    current.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of current.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  patchChildren(current, wanted);
}

/** @param {HTMLFormElement} form */
function fieldsOf(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value !== "");
  return new URLSearchParams(filled.map(([name, value]) => [name, String(value)]));
}

/** @param {HTMLFormElement} form */
function filter(form) {
  clearTimeout(typing);
  const query = fieldsOf(form).toString();
  history.replaceState(null, "", location.pathname + (query && `?${query}`));
  connect();
}

/**
 * Shows the server's reply in the dialog. That is outside `main`, so an update cannot change what is being agreed to.
 * @param {string} url
 * @param {URLSearchParams} [body]
 */
async function ask(url, body) {
  const number = ++asked;
  const reply = await fetch(url, { method: body ? "POST" : "GET", body })
    .then((response) => response.text())
    .catch(() => "");
  if (number !== asked && !body) return;
  const sheet = parse(reply).querySelector(".sheet") ?? unanswered(body !== undefined);
  dialog.replaceChildren(sheet);
  if (!dialog.open) dialog.showModal();
  /** @type {HTMLElement | null} */ (sheet.querySelector("[autofocus]") ?? sheet.querySelector("a"))?.focus();
}

/** @param {boolean} wasSent */
function unanswered(wasSent) {
  const outcome = wasSent ? "It may or may not have been done. Look at the page first." : "Nothing was done.";
  const close = '<div class="actions"><a class="button" href="" data-close>Close</a></div>';
  const sheet = document.createElement("section");
  sheet.className = "sheet";
  sheet.append(...parse(`<h1 id="sheet-title">Ballast did not answer</h1><p>${outcome}</p>${close}`).childNodes);
  return sheet;
}

document.addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  if (link?.hasAttribute("data-close")) dialog.close();
  else if (link?.hasAttribute("data-action")) ask(link.href);
  else return;
  event.preventDefault();
});

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.id === "filters") filter(form);
  else if (!dialog.contains(form)) return;
  else if (!form.ariaBusy) {
    form.ariaBusy = "true";
    ask(form.action, fieldsOf(form));
  }
  event.preventDefault();
});

main.addEventListener("input", (event) => {
  const form = /** @type {HTMLInputElement} */ (event.target).form;
  clearTimeout(typing);
  if (form?.id === "filters") typing = setTimeout(() => filter(form), TYPING_MS);
});

document.addEventListener("keydown", (event) => {
  const search = /** @type {HTMLElement | null} */ (main.querySelector("input[name=q]"));
  if (event.key === "/" && search && !dialog.open && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});

// The button that opened it may have gone with the state that it was for.
dialog.addEventListener("close", () => {
  if (!main.contains(document.activeElement)) main.focus({ preventScroll: true });
});

document.addEventListener("visibilitychange", connect);
connect();
followLog();
