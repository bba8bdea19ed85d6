// On the server of `ui`: pass MLflow's own links on, and reload when the sweep has moved.
"use strict";

const served = JSON.parse(document.querySelector("[data-served]").dataset.served);
const POLL_MILLISECONDS = 4000;

function passOn() {
  const { hash } = location;
  const isOwn = hash.startsWith(`#/experiments/${served.experiment}/`) && hash.includes("/dashboard.html");
  if (hash.startsWith("#/") && !isOwn) location.replace(`mlflow${hash}`);
}

async function poll() {
  const isTyping = document.activeElement?.matches("input[type=number], select");
  if (document.getElementById("follow").checked && !document.hidden && !isTyping) {
    const reply = await fetch("branchsweep/state").catch(() => null); // `ui` may have stopped.
    if (reply?.ok && (await reply.text()) !== served.state) return location.reload();
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

passOn();
addEventListener("hashchange", passOn);
setTimeout(poll, POLL_MILLISECONDS);
