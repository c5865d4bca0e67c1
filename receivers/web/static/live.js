// The server renders everything. This only fetches a page again and swaps in what changed.
const POLL_MS = 1000;
const main = document.querySelector("main");
const stale = document.querySelector("#stale");

// Unchanged nodes are left alone, so that focus, selection and scroll positions survive.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.children || !old.cloneNode().isEqualNode(fresh.cloneNode())) return old.replaceWith(fresh);
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((child, at) => (olds[at] ? patch(olds[at], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

async function refresh(url) {
  let trouble = "";
  try {
    const etag = main.dataset.etag;
    // location.origin, unlike the page's own URL, never holds a password, which fetch refuses.
    const reply = await fetch(new URL(url, location.origin), {
      headers: etag ? { "If-None-Match": `"${etag}"` } : {},
    });
    if (reply.ok) show(new DOMParser().parseFromString(await reply.text(), "text/html"));
    else if (reply.status !== 304) trouble = (await reply.json()).detail;
  } catch {
    trouble = "The receivers do not answer.";
  }
  const words = trouble && `This page is out of date. ${trouble}`;
  if (stale.textContent !== words) stale.textContent = words;
  stale.hidden = !trouble;
}

function show(page) {
  const focused = document.activeElement.id;
  for (const region of document.querySelectorAll("[data-live]")) {
    patch(region, page.getElementById(region.id));
  }
  if (main.dataset.etag) main.dataset.etag = page.querySelector("main").dataset.etag;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function poll() {
  if (!document.hidden) await refresh(main.dataset.poll);
  setTimeout(poll, POLL_MS);
}

if (main.dataset.poll) setTimeout(poll, POLL_MS);

// A reload should show the new run, and not create another.
if ("created" in main.dataset) history.replaceState(null, "", main.dataset.poll);

// The playground. Moves are queued, since each builds on the form that the last one left.
let moves = Promise.resolve();
function play(query) {
  moves = moves.then(() => {
    const url = `${location.pathname}?${query()}`;
    history.replaceState(null, "", `${url}#playground`);
    return refresh(url);
  });
}

const form = document.querySelector("[data-in-place]");
form?.addEventListener("submit", (event) => {
  event.preventDefault();
  const { name, value } = event.submitter;
  play(() => new URLSearchParams([...new FormData(form), [name, value]]));
});
form?.addEventListener("click", (event) => {
  if (!event.target.href) return;
  event.preventDefault();
  play(() => new URL(event.target.href).searchParams);
});
