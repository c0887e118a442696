// Users' text is only ever set as textContent or as a value, so it is never markup.
import { asWav, drawSpectrogram } from "./sound.js";

// An upload is cut beyond what a voice may last, so that the server can tell that it is too long.
const LONGEST_RECORDING_SECONDS = 25, LONGEST_UPLOAD_SECONDS = 60;
const $ = id => document.getElementById(id);
const wins = new Map();
let prompt = null, recorder = null, hiddenOrder = [];

async function ask(path, options = {}) {
  const key = $("key").value && { Authorization: `Bearer ${$("key").value}` };
  const reply = await fetch(path, { ...options, headers: { ...options.headers, ...key } });
  if (reply.status === 401) $("unlock").hidden = false;
  if (!reply.ok) throw new Error((await reply.json()).error.message);
  return reply;
}

function say(message, isError = false) {
  $("status").textContent = message;
  $("status").classList.toggle("error", isError);
}

/** While the action runs, its control is off. If it fails, the page says why. */
function on(id, kind, action) {
  $(id).addEventListener(kind, async event => {
    event.preventDefault();
    $(id).disabled = true;
    try {
      say("Working...");
      say(await action(event) ?? "");
    } catch (error) {
      say(error.message, true);
    } finally {
      $(id).disabled = false;
    }
  });
}

function fill(id, choices, chosen = $(id).value) {
  $(id).replaceChildren(...choices.map(([label, value]) => new Option(label, value, false, value === chosen)));
}

async function refreshVoices(chosen) {
  const { data } = await (await ask("v1/audio/voices")).json();
  fill("voice", [["Picked by the model", "random"], ...data.map(voice => [voice.name, voice.id])], chosen);
}

async function showServed() {
  const health = await (await ask("health")).json();
  $("serving").textContent = `Serving ${health.model}${health.stale ? ", which may be out of date" : ""}`;
  fill("language", health.languages.map(language => [language, language]));
}

async function load() {
  await showServed();
  await refreshVoices();
  $("unlock").hidden = true;
  const versions = (await (await ask("v1/models")).json()).data.slice(1);
  const choices = versions.map(({ id, aliases }) => [[id, ...aliases].join(" "), id]);
  fill("one", choices, versions[0]?.id);
  fill("other", choices, versions[1]?.id);
  $("comparison").hidden = versions.length < 2;
  $("uncomparable").hidden = versions.length >= 2;
}

async function setPrompt(blob) {
  const unreadable = () => { throw new Error("The browser cannot decode that. Use a WAV or MP3 file."); };
  prompt = blob && await asWav(blob, LONGEST_UPLOAD_SECONDS).catch(unreadable);
  URL.revokeObjectURL($("prompt-player").src);
  if (prompt) $("prompt-player").src = URL.createObjectURL(prompt);
  $("prompt").hidden = !prompt;
  $("voice").disabled = Boolean(prompt);
  $("upload").value = $("prompt-text").value = "";
}

async function toggleRecording() {
  if (recorder) return recorder.stop();
  if (!navigator.mediaDevices) throw new Error("Browsers record only on localhost or over HTTPS.");
  const microphone = await navigator.mediaDevices.getUserMedia({ audio: true });
  recorder = new MediaRecorder(microphone);
  const limit = setTimeout(() => recorder.stop(), 1000 * LONGEST_RECORDING_SECONDS);
  recorder.ondataavailable = ({ data }) => {
    clearTimeout(limit);
    microphone.getTracks().forEach(track => track.stop());
    recorder = null;
    $("record").textContent = "Record";
    setPrompt(data).catch(error => say(error.message, true));
  };
  recorder.start();
  $("record").textContent = "Stop";
  return "Recording. Say a sentence.";
}

async function keepVoice() {
  const body = new FormData();
  body.set("name", $("name").value.trim());
  body.set("audio_sample", prompt, "prompt.wav");
  body.set("text", $("prompt-text").value);
  const voice = await (await ask("v1/audio/voices", { method: "POST", body })).json();
  await setPrompt(null);
  await refreshVoices(voice.id);
  return `Kept ${voice.name}.`;
}

function base64Of(blob) {
  return new Promise(resolve => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1]);
    reader.readAsDataURL(blob);
  });
}

async function request() {
  if (!$("text").value.trim()) throw new Error("Type a text first.");
  const voice = prompt
    ? { prompt: await base64Of(prompt), prompt_text: $("prompt-text").value || null }
    : { voice: $("voice").value };
  const seed = $("seed").value === "" ? Math.floor(Math.random() * 1e6) : Number($("seed").value);
  return { input: $("text").value, language: $("language").value, seed, ...voice };
}

async function spoken(asked, caption) {
  const body = JSON.stringify({ ...asked, response_format: "wav", stream: false });
  const headers = { "Content-Type": "application/json" };
  const blob = await (await ask("v1/audio/speech", { method: "POST", headers, body })).blob();
  const figure = document.importNode($("clip").content.firstElementChild, true);
  figure.querySelector("figcaption").textContent = caption;
  figure.querySelector("a").href = figure.querySelector("audio").src = URL.createObjectURL(blob);
  await drawSpectrogram(figure.querySelector("canvas"), blob);
  return figure;
}

function show(id, figures) {
  $(id).querySelectorAll("audio").forEach(player => URL.revokeObjectURL(player.src));
  $(id).replaceChildren(...figures);
}

async function speak() {
  const asked = await request(), figure = await spoken(asked, asked.input);
  show("spoken", [figure]);
  figure.querySelector("audio").play().catch(() => {}); // the browser may want a click first
  await showServed();
  return `Seed ${asked.seed}.`;
}

async function compare() {
  const asked = await request(), order = [$("one").value, $("other").value];
  if (order[0] === order[1]) throw new Error("Choose two different versions.");
  if (Math.random() < 0.5) order.reverse();
  show("pair", await Promise.all(order.map((model, i) => spoken({ ...asked, model }, "AB"[i]))));
  hiddenOrder = order;
  $("votes").hidden = false;
}

function vote({ target }) {
  if (!target.matches("button")) return;
  const pair = hiddenOrder.toSorted(), tally = wins.get(pair.join()) ?? { [pair[0]]: 0, [pair[1]]: 0, ties: 0 };
  tally[hiddenOrder[target.value] ?? "ties"] += 1;
  wins.set(pair.join(), tally);
  $("pair").querySelectorAll("figcaption").forEach((caption, i) => caption.append(` was ${hiddenOrder[i]}`));
  $("tally").textContent = `Preferred so far: ${Object.entries(tally).map(entry => entry.join(" ")).join(", ")}`;
  $("votes").hidden = true;
}

on("unlock", "submit", load);
on("upload", "change", () => setPrompt($("upload").files[0]));
on("record", "click", toggleRecording);
on("discard", "click", () => setPrompt(null));
on("keep", "submit", keepVoice);
on("speak", "click", speak);
on("compare", "click", compare);
$("votes").addEventListener("click", vote);
load().catch(error => say(error.message, true));
