// Users' text is only ever set as textContent or as a value, so it is never markup.
import { asWav, drawSpectrogram } from "./sound.js";

// An upload is cut beyond what a voice may last, so that the server can tell that it is too long.
const LONGEST_RECORDING_SECONDS = 25, LONGEST_UPLOAD_SECONDS = 60, REFRESH_SECONDS = 15;
const EXAMPLES = {
  en: "My sister found wonderful pictures. Would you like to see them?",
  de: "Meine Schwester hat wunderbare Bilder gefunden.",
  es: "Mi hermana encontró unas fotos maravillosas.",
  fr: "Ma sœur a trouvé de très belles photos.",
};
const FIELDS = {
  input: "The text", prompt: "The recording", audio_sample: "The recording",
  prompt_text: "What the recording says", text: "What the recording says", seed: "The seed", name: "The name",
};
const $ = id => document.getElementById(id);
let health = {}, voices = [], prompt = null, recorder = null, hiddenOrder = [], isLoaded = false;

// Requests

class LockedError extends Error {}

async function ask(path, options = {}) {
  const key = $("key").value.trim();
  if (/[^ -~]/.test(key)) throw locked("That key is wrong.");
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const reply = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Check the connection, and try again.");
  });
  if (reply.status === 401) throw locked(key ? "That key is wrong." : "Enter the API key first.");
  if (reply.status === 204) return null;
  const isAudio = reply.ok && reply.headers.get("content-type")?.startsWith("audio/");
  const body = await (isAudio ? reply.blob() : reply.json()).catch(() => null); // a proxy answers in HTML
  if (reply.ok && body) return body;
  const message = body?.error?.message ?? `The server's reply (${reply.status}) was not understood. Try again.`;
  throw new Error(message.replace(/^(\w+): (?:Input|String)?/, (all, field) => FIELDS[field] ? `${FIELDS[field]}: ` : all));
}

function post(path, content) {
  return ask(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(content) });
}

function locked(message) {
  $("access").hidden = isLoaded = false;
  return new LockedError(message);
}

// Messages

/** Each section has its own line, so that a message stands beside the control that caused it. */
function say(control, message, isError = false) {
  const line = control.closest("section").querySelector(".status");
  line.textContent = message;
  line.classList.toggle("error", isError);
  if (isError) line.scrollIntoView({ block: "nearest" });
}

async function attempt(control, action) {
  try {
    say(control, await action() ?? "");
  } catch (error) {
    const isLocked = error instanceof LockedError;
    if (isLocked) say(control, "");
    say(isLocked ? $("key") : control, error.message, true);
    if (isLocked) $("key").select();
  }
}

/** While the action runs, its control is off. If it fails, the page says why. */
function on(id, kind, action) {
  $(id).addEventListener(kind, async event => {
    event.preventDefault();
    $(id).disabled = true;
    say($(id), "Working...");
    await attempt($(id), () => action(event));
    $(id).disabled = false;
  });
}

function fill(id, choices, chosen = $(id).value) {
  $(id).replaceChildren(...choices.map(([label, value]) => new Option(label, value, false, value === chosen)));
}

// What the server has

function languageName(code) {
  try {
    return new Intl.DisplayNames("en", { type: "language" }).of(code);
  } catch {
    return code; // not all of eSpeak's codes are standard
  }
}

async function showServed() {
  health = await ask("health");
  const name = health.model === "valle" ? "" : `Serving ${health.model}`;
  $("serving").textContent = name + (health.stale ? ", which may be out of date" : "");
  fill("language", health.languages.map(code => [languageName(code), code]));
  $("abilities").textContent = `This model reads ${health.languages.map(languageName).join(", ")}, up to `
    + `${health.max_characters.toLocaleString("en")} characters at a time, as plain text, Markdown or SSML. `
    + "It is clearest on words like those that it was trained on.";
  $("cloning").hidden = $("voice").parentElement.hidden = !health.prompt_seconds;
  $("transcript").hidden = !health.uses_prompt_text;
}

async function showVoices(chosen) {
  voices = (await ask("v1/audio/voices")).data;
  const own = [health.has_own_voice ? "The model's own" : "Picked by the model", "random"];
  fill("voice", [own, ...voices.map(voice => [voice.name, voice.id])], chosen);
  showChosenVoice();
}

function showChosenVoice() {
  const named = voices.find(voice => voice.id === $("voice").value);
  const { seconds, text } = prompt ? { ...prompt, text: $("prompt-text").value } : named ?? {};
  const notes = prompt ? ["The recording below is the voice."] : [];
  if (seconds > health.prompt_seconds) {
    notes.push(`The model uses at most ${health.prompt_seconds} s of this recording's ${seconds.toFixed(1)} s.`);
    if (text && health.uses_prompt_text) notes.push("If the speech in it is cut, what it says is not used.");
  }
  if (text && !health.uses_prompt_text) notes.push("The model does not use what the recording says.");
  $("cut").textContent = notes.join(" ");
  $("voice").disabled = Boolean(prompt);
  $("remove").hidden = !named || Boolean(prompt);
}

/** The first pair is the champion and the newest other version. */
async function showVersions() {
  const versions = (await ask("v1/models")).data.slice(1);
  const choices = versions.map(({ id, aliases }) => [[id, ...aliases].join(" "), id]);
  const first = versions.find(({ aliases }) => aliases.includes("champion")) ?? versions[0];
  fill("one", choices, $("one").value || first?.id);
  fill("other", choices, $("other").value || versions.find(version => version !== first)?.id);
  $("comparison").hidden = versions.length < 2;
}

async function load() {
  await showServed();
  $("text").value ||= EXAMPLES[health.languages[0].split("-")[0]] ?? "";
  await showVoices();
  $("access").hidden = isLoaded = true;
  await showVersions();
  await showVotes();
}

/** An alias may move at any time. A failure here is no news: the next action would show it. */
async function refresh() {
  if (isLoaded && !document.hidden) await showServed().then(showVersions).catch(() => {});
}

// Prompts and named voices

async function setPrompt(blob) {
  const unreadable = () => { throw new Error("The browser cannot decode that. Use a WAV or MP3 file."); };
  $("upload").value = $("prompt-text").value = "";
  prompt = blob && await asWav(blob, LONGEST_UPLOAD_SECONDS).catch(unreadable);
  URL.revokeObjectURL($("prompt-player").src);
  if (prompt) $("prompt-player").src = URL.createObjectURL(prompt.wav);
  $("prompt").hidden = !prompt;
  showChosenVoice();
  return prompt?.seconds > health.prompt_seconds ? $("cut").textContent.replace(/^.*?\. /, "") : "";
}

async function toggleRecording() {
  if (recorder) return recorder.stop();
  if (!navigator.mediaDevices) throw new Error("Browsers record only on localhost or over HTTPS.");
  const microphone = await navigator.mediaDevices.getUserMedia({ audio: true }).catch(() => {
    throw new Error("The page may not use a microphone. Allow one in the browser, or upload a recording.");
  });
  let ending = "";
  recorder = new MediaRecorder(microphone);
  const limit = setTimeout(() => {
    ending = `The recording ended at its limit of ${LONGEST_RECORDING_SECONDS} s. `;
    recorder.stop();
  }, 1000 * LONGEST_RECORDING_SECONDS);
  recorder.ondataavailable = ({ data }) => {
    clearTimeout(limit);
    microphone.getTracks().forEach(track => track.stop());
    recorder = null;
    $("record").textContent = "Record";
    attempt($("record"), async () => ending + await setPrompt(data));
  };
  recorder.start();
  $("record").textContent = "Stop";
  return "Recording. Say a sentence.";
}

async function keepVoice() {
  const body = new FormData();
  body.set("name", $("name").value.trim());
  body.set("audio_sample", prompt.wav, "prompt.wav");
  body.set("text", $("prompt-text").value);
  const voice = await ask("v1/audio/voices", { method: "POST", body });
  await setPrompt(null);
  await showVoices(voice.id);
  return `Kept ${voice.name}.`;
}

async function removeVoice() {
  const name = $("voice").value;
  if (!confirm(`Remove the voice ${name}, and its recording?`)) return;
  await ask(`v1/audio/voices/${encodeURIComponent(name)}`, { method: "DELETE" });
  await showVoices("random");
  return `Removed ${name}.`;
}

// Speech

function dataUrlOf(blob) {
  return new Promise(resolve => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(blob);
  });
}

async function request() {
  if (!isLoaded) await load(); // with a key that was typed, and not yet sent
  if (!$("text").value.trim()) throw new Error("Type a text first.");
  const voice = prompt
    ? { prompt: await dataUrlOf(prompt.wav), prompt_text: $("prompt-text").value || null }
    : { voice: health.prompt_seconds ? $("voice").value : null };
  const seed = $("seed").value === "" ? Math.floor(Math.random() * 1e6) : Number($("seed").value);
  return { input: $("text").value, language: $("language").value, seed, ...voice, response_format: "wav" };
}

/** Each word is lit while it is spoken, and a click on one plays from there. */
function lightWords(caption, player, words) {
  const spans = words.map(({ text, start }) => {
    const onclick = () => { player.currentTime = start; player.play(); };
    return Object.assign(document.createElement("span"), { textContent: text, onclick });
  });
  caption.replaceChildren(...spans.flatMap(span => [" ", span]).slice(1));
  const light = () => {
    const now = player.ended ? -1 : words.findLastIndex(word => word.start <= player.currentTime + 0.001);
    if (spans[now] && !spans[now].classList.contains("lit")) caption.scrollTop = spans[now].offsetTop - 40;
    spans.forEach((span, i) => span.classList.toggle("lit", i === now));
    if (!player.paused && player.isConnected) requestAnimationFrame(light);
  };
  for (const kind of ["play", "seeked", "ended"]) player.addEventListener(kind, light);
}

function offer(link, blob, name) {
  Object.assign(link, { href: URL.createObjectURL(blob), download: name, hidden: false });
}

/** Without a `label`, the caption is the text. */
async function spoken(asked, label) {
  const hasWords = health.has_word_times && !label;
  const reply = await post("v1/audio/speech", { ...asked, stream: false, subtitles: hasWords ? "vtt" : null });
  const bytes = hasWords ? Uint8Array.from(atob(reply.audio), c => c.charCodeAt(0)) : reply;
  const blob = new Blob([bytes], { type: "audio/wav" });
  const figure = document.importNode($("clip").content.firstElementChild, true);
  const [caption, player] = ["figcaption", "audio"].map(name => figure.querySelector(name));
  const text = reply.words?.map(word => word.text).join(" ") ?? asked.input;
  const opening = text.toLowerCase().match(/[\p{L}\p{N}]+/gu)?.slice(0, 5).join("-").slice(0, 50) ?? "speech";
  const name = [opening, asked.seed, ...(label ? [label] : [])].join("-");
  caption.textContent = label ?? text;
  offer(figure.querySelector(".download"), blob, `${name}.wav`);
  player.src = figure.querySelector(".download").href;
  if (hasWords) {
    lightWords(caption, player, reply.words);
    offer(figure.querySelector(".subtitles"), new Blob([reply.subtitles], { type: "text/vtt" }), `${name}.vtt`);
  }
  await drawSpectrogram(figure.querySelector("canvas"), blob);
  return figure;
}

function show(id, figures) {
  $(id).querySelectorAll("a").forEach(link => URL.revokeObjectURL(link.href));
  $(id).replaceChildren(...figures);
}

async function speak() {
  await refresh();
  const asked = await request(), figure = await spoken(asked);
  show("spoken", [figure]);
  figure.querySelector("audio").play().catch(() => {}); // the browser may want a click first
  return `Seed ${asked.seed}.`;
}

// The blind comparison

async function compare() {
  $("votes").hidden = true;
  show("pair", []);
  await refresh();
  const asked = await request(), order = [$("one").value, $("other").value];
  if (order[0] === order[1]) throw new Error("Choose two different versions.");
  if (Math.random() < 0.5) order.reverse();
  show("pair", await Promise.all(order.map((model, i) => spoken({ ...asked, model }, "AB"[i]))));
  hiddenOrder = order;
  $("votes").hidden = false;
}

function showTally({ wins, ties }) {
  const counts = Object.entries(wins).toSorted().map(entry => entry.join(" "));
  $("tally").textContent = `Preferred so far: ${counts.join(", ")}, ties ${ties}`;
}

async function showVotes() {
  const [one, other] = [$("one").value, $("other").value];
  $("tally").textContent = "";
  if (one && other && one !== other) showTally(await ask(`v1/votes?${new URLSearchParams({ one, other })}`));
}

async function vote({ target }) {
  if (!target.matches("button")) return;
  const [one, other] = hiddenOrder;
  $("votes").hidden = true; // a second click must not count again
  showTally(await post("v1/votes", { one, other, winner: hiddenOrder[target.value] ?? null }).catch(error => {
    $("votes").hidden = false;
    throw error;
  }));
  $("pair").querySelectorAll("figcaption").forEach((caption, i) => caption.append(` was ${hiddenOrder[i]}`));
}

on("unlock", "submit", load);
on("upload", "change", () => setPrompt($("upload").files[0]));
on("record", "click", toggleRecording);
on("discard", "click", () => setPrompt(null));
on("keep", "submit", keepVoice);
on("remove", "click", removeVoice);
on("speak", "click", speak);
on("compare", "click", compare);
on("votes", "click", vote);
for (const id of ["one", "other"]) $(id).addEventListener("change", () => attempt($(id), showVotes));
$("voice").addEventListener("change", showChosenVoice);
$("prompt-text").addEventListener("input", showChosenVoice);
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, 1000 * REFRESH_SECONDS);
load().catch(error => error instanceof LockedError || say($("speak"), error.message, true));
