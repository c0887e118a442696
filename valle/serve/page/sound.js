// Decoding, WAV files and spectrograms.

const WINDOW = 512, MOST_COLUMNS = 1600, RANGE_DB = 70;
const COLOURS = [[0, 0, 4], [81, 18, 124], [183, 55, 121], [252, 137, 97], [252, 253, 191]];

/** Mono samples of any file that the browser can play. */
async function samplesOf(blob, rate) {
  const decoded = await new OfflineAudioContext(1, 1, rate).decodeAudioData(await blob.arrayBuffer());
  const mono = new Float32Array(decoded.length);
  for (let channel = 0; channel < decoded.numberOfChannels; channel++) {
    decoded.getChannelData(channel).forEach((x, i) => { mono[i] += x / decoded.numberOfChannels; });
  }
  return mono;
}

/** Any recording as a mono WAV of a size that the server takes, with its length. */
export async function asWav(blob, mostSeconds) {
  const rate = 44100, samples = (await samplesOf(blob, rate)).subarray(0, mostSeconds * rate);
  const view = new DataView(new ArrayBuffer(44 + 2 * samples.length));
  for (const [at, word] of [[0, "RIFF"], [8, "WAVEfmt "], [36, "data"]]) {
    [...word].forEach((letter, i) => view.setUint8(at + i, letter.charCodeAt(0)));
  }
  const fields = [[4, view.byteLength - 8], [16, 16], [24, rate], [28, 2 * rate], [40, 2 * samples.length]];
  for (const [at, value] of fields) view.setUint32(at, value, true);
  for (const [at, value] of [[20, 1], [22, 1], [32, 2], [34, 16]]) view.setUint16(at, value, true);
  samples.forEach((x, i) => view.setInt16(44 + 2 * i, 32767 * Math.max(-1, Math.min(1, x)), true));
  return { wav: new Blob([view], { type: "audio/wav" }), seconds: samples.length / rate };
}

/** The FFT of real samples, as real and imaginary parts. */
function transform(samples) {
  const half = samples.length / 2;
  if (half < 1) return [samples, [0]];
  const [evenRe, evenIm] = transform(samples.filter((_, i) => i % 2 === 0));
  const [oddRe, oddIm] = transform(samples.filter((_, i) => i % 2 === 1));
  const re = Array(2 * half), im = Array(2 * half);
  for (let k = 0; k < half; k++) {
    const cos = Math.cos(Math.PI * k / half), sin = -Math.sin(Math.PI * k / half);
    const x = cos * oddRe[k] - sin * oddIm[k], y = cos * oddIm[k] + sin * oddRe[k];
    [re[k], im[k], re[k + half], im[k + half]] = [evenRe[k] + x, evenIm[k] + y, evenRe[k] - x, evenIm[k] - y];
  }
  return [re, im];
}

function colour(share) {
  const place = Math.max(0, Math.min(0.999, share)) * (COLOURS.length - 1), low = Math.floor(place);
  return COLOURS[low].map((value, i) => value + (COLOURS[low + 1][i] - value) * (place - low));
}

export async function drawSpectrogram(canvas, blob) {
  const samples = await samplesOf(blob, 16000), rows = WINDOW / 2;
  const columns = Math.min(MOST_COLUMNS, Math.ceil(samples.length / 80));
  const decibels = Array.from({ length: columns }, (_, column) => {
    const start = Math.round(column * samples.length / columns) - rows;
    const windowed = (_, i) => (samples[start + i] ?? 0) * Math.sin(Math.PI * i / WINDOW) ** 2;
    const [re, im] = transform(Array.from({ length: WINDOW }, windowed));
    return re.slice(0, rows).map((x, i) => 10 * Math.log10(x * x + im[i] * im[i] + 1e-12));
  });
  const floor = Math.max(...decibels.map(column => Math.max(...column))) - RANGE_DB;
  const image = new ImageData(columns, rows);
  decibels.forEach((column, x) => column.forEach((level, y) => {
    image.data.set([...colour((level - floor) / RANGE_DB), 255], 4 * ((rows - 1 - y) * columns + x));
  }));
  Object.assign(canvas, { width: columns, height: rows });
  canvas.getContext("2d").putImageData(image, 0, 0);
}
