"use strict";
// Keeps the thread current without disturbing its reader. Messages are only ever added. What can change about one,
// such as a card's status, is a small element marked data-slot, which is replaced when its text differs.
{
  const [scroller, feed, poller, latest] = ["scroller", "feed", "poller", "latest"].map((id) => document.getElementById(id));
  const tail = () => document.getElementById("tail");
  const all = (selector) => [...feed.querySelectorAll(selector)];
  const newest = () => all("[data-message]").at(-1)?.dataset.message ?? 0;
  const isBehind = () => tail().hasAttribute("data-behind");
  const distanceToEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  const isAtEnd = () => distanceToEnd() < 24 && !isBehind();
  const isNearEnd = () => distanceToEnd() < scroller.clientHeight / 2;
  const scrollToEnd = () => (scroller.scrollTop = scroller.scrollHeight);
  const holdsSelection = (element) => !getSelection().isCollapsed && getSelection().containsNode(element, true);
  const isInUse = () => holdsSelection(feed) || feed.querySelector(".controls:not([inert]):is(:hover, :focus-within)");

  function replaceChangedSlots(response) {
    for (const fresh of new DOMParser().parseFromString(response, "text/html").querySelectorAll("#slots [data-slot]")) {
      const shown = document.getElementById(fresh.id);
      if (!shown) continue;
      if (shown.textContent === fresh.textContent) {
        Object.assign(shown.dataset, fresh.dataset);
      } else if (shown.matches(".controls") || !holdsSelection(shown)) {
        shown.replaceWith(fresh);
        htmx.process(fresh);
      }
    }
  }

  function markSummarised() {
    const through = Number(tail().dataset.summarised);
    for (const placed of all("[data-place]")) {
      placed.closest(".entry").classList.toggle("summarised", Number(placed.dataset.place) <= through);
    }
  }

  // Returns a function that puts the reader back: at the end if they were following, else on the same message.
  function rememberPosition() {
    if (isAtEnd() && !isInUse()) return scrollToEnd;
    const top = scroller.getBoundingClientRect().top;
    const anchor = all(".entry").find((entry) => entry.getBoundingClientRect().bottom > top);
    const offset = anchor?.getBoundingClientRect().top;
    return () => anchor && (scroller.scrollTop += anchor.getBoundingClientRect().top - offset);
  }

  function showWayToEnd() {
    latest.hidden = isAtEnd() || (isNearEnd() && !latest.classList.contains("has-unseen"));
    if (isAtEnd()) latest.classList.remove("has-unseen");
  }

  function reveal(element) {
    element.querySelectorAll(".fold:not(.reasoning)").forEach((fold) => (fold.open = true));
    all(".linked").forEach((other) => other.classList.remove("linked"));
    element.classList.add("linked");
    const spare = Math.max(scroller.clientHeight - element.offsetHeight, 0) / 2;
    scroller.scrollTop += element.getBoundingClientRect().top - scroller.getBoundingClientRect().top - spare;
  }

  poller.addEventListener("htmx:configRequest", ({ detail }) => {
    detail.parameters.watch = [...new Set(all("[data-watch]").map((slot) => slot.dataset.watch))].slice(-100);
    // Somebody who has followed a link into the past gets newer messages only as they scroll towards them.
    if (!isBehind() || isNearEnd()) detail.parameters.after = newest();
  });

  let before;
  const movesMessages = ({ requestConfig }) => ["poller", "older"].includes(requestConfig.elt.id);

  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    if (!movesMessages(detail) || !detail.shouldSwap) return;
    before = { newest: newest(), wasBehind: isBehind(), restore: rememberPosition() };
    if (detail.target === poller) replaceChangedSlots(detail.serverResponse);
  });

  document.addEventListener("htmx:afterSwap", () => {
    if (!before) return;
    markSummarised();
    before.restore();
    if (newest() !== before.newest && !before.wasBehind) latest.classList.add("has-unseen");
    before = null;
    showWayToEnd();
  });

  scroller.addEventListener("scroll", () => {
    showWayToEnd();
    if (isBehind() && isNearEnd() && !poller.matches(".htmx-request")) htmx.trigger(poller, "wake");
  });

  // The composer grows with its text, and a phone's keyboard takes half of the screen.
  let height = scroller.clientHeight;
  new ResizeObserver(() => {
    if (distanceToEnd() - (height - scroller.clientHeight) < 24 && !isBehind()) scrollToEnd();
    height = scroller.clientHeight;
  }).observe(scroller);

  latest.addEventListener("click", (event) => {
    if (isBehind()) return;
    event.preventDefault();
    scrollToEnd();
  });

  document.addEventListener("click", (event) => {
    const name = event.target.closest("[data-show]")?.dataset.show;
    const card = name && all(`[data-card="${name}"]`).at(-1);
    if (!card) return;
    event.preventDefault();
    reveal(card);
    card.querySelector("a").focus({ preventScroll: true });
  });

  document.addEventListener("accepted", (event) => {
    if (event.target.id === "composer") {
      if (isBehind() || event.detail.thread !== Number(feed.dataset.thread)) return location.assign(event.target.dataset.home);
      scrollToEnd();
    }
    htmx.trigger(poller, "wake");
  });

  markSummarised();
  const linked = document.getElementById(`m${feed.dataset.linked}`);
  linked ? reveal(linked) : scrollToEnd();
  showWayToEnd();
}
