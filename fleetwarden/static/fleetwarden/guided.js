"use strict";
{
  // Another preset has other boxes and values. The server fills them in around what was typed, and saves nothing.
  document.addEventListener("change", ({ target }) => {
    if (target.hasAttribute("data-submit")) target.form.requestSubmit();
  });

  // These forms wait for vast.ai, the queue or the model.
  document.addEventListener("submit", ({ target: form, submitter: button, defaultPrevented }) => {
    if (!form.dataset.waiting || !button || defaultPrevented) return;
    const label = button.textContent;
    button.textContent = form.dataset.waiting;
    addEventListener("pageshow", () => (button.textContent = label), { once: true });
  });

  // A file that is too large is refused before it has been sent.
  document.addEventListener("change", ({ target: box }) => {
    if (!box.dataset.mostBytes) return;
    const isTooLarge = box.files[0]?.size > Number(box.dataset.mostBytes);
    document.getElementById("too-large").hidden = !isTooLarge;
    if (isTooLarge) box.value = "";
    else box.form.elements.source.value = "file";
  });
}
