// The operators' buttons.
"use strict";
{
  const main = document.getElementById("main"), toast = document.getElementById("toast");
  const dialog = document.getElementById("confirm");
  let fading, isBusy = false;

  function say(text, tone) {
    toast.textContent = text;
    toast.className = tone;
    clearTimeout(fading);
    fading = setTimeout(() => (toast.textContent = ""), tone === "bad" ? 15000 : 5000);
  }

  function isConfirmed(question, label) {
    document.getElementById("question").textContent = question;
    dialog.querySelector("[value=yes]").textContent = label;
    dialog.returnValue = "";
    dialog.showModal();
    return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
  }

  async function send(verb, address) {
    const reply = await fetch(`/api/v1/${verb}?${new URLSearchParams({ workspace: main.dataset.workspace })}`, {
      method: "POST",
      headers: { ...JSON.parse(main.dataset.headers), "Content-Type": "application/json", Accept: "application/json" },
      body: JSON.stringify(address ? { address } : {}),
    });
    if (reply.ok) return say(`Requested: ${verb} ${address || "the workspace"}`, "good");
    const { error } = await reply.json().catch(() => ({}));
    say([error?.cause ?? `The server answered ${reply.status}`, error?.fix].filter(Boolean).join(". "), "bad");
  }

  main.addEventListener("click", async ({ target }) => {
    const button = target.closest("[data-action]");
    if (!button || isBusy) return;
    const { action, address, question } = button.dataset;
    if (question && !(await isConfirmed(question, button.textContent))) return;
    isBusy = true;
    await send(action, address).catch(() => say("No answer came. The timeline shows whether the action arrived.", "bad"));
    isBusy = false;
    document.dispatchEvent(new Event("skyctl:refresh"));
  });
}
