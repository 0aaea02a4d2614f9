// Guesses that a reply goes on as the longest earlier match of its end did, in the prediction, the prompt or itself.
import type { Guess, Kind, Source } from './source.js';

/** The lengths of the runs that are indexed. Of equal runs the latest is kept, which is the likeliest to be meant. */
const RUNS = [1, 2, 3, 5, 8, 16];
/** Matches of this length are all trusted alike, so none is measured further. */
const LONG = 48;
const SLOTS_PER_TOKEN = 8;
/** Ends the prediction. It equals no token. */
const BORDER = -1;
/** A reply is taken to have matched this much of its prediction when it starts. */
const HEAD_START = 4;

const KINDS: readonly (Kind & { least: number })[] = [
  { least: LONG, prior: 0.97 },
  { least: 24, prior: 0.94 },
  { least: 12, prior: 0.88 },
  { least: 8, prior: 0.8 },
  { least: 5, prior: 0.7 },
  { least: 4, prior: 0.6 },
  { least: 3, prior: 0.5 },
  { least: 2, prior: 0.35 },
  { least: 0, prior: 0.15 },
];

const kindOf = (length: number) => KINDS.find(({ least }) => length >= least) as Kind;

export class Matches implements Source {
  #text: Int32Array;
  #size: number;
  /** By a run's hash, the place that follows it. Runs may collide, so each hit is compared. 0 is none. */
  #places = new Int32Array();
  /** The text before this place ends as the whole text does, for `#length` tokens. */
  #place = 0;
  #length: number;

  constructor(prompt: Int32Array, prediction: Int32Array) {
    this.#size = prediction.length + 1 + prompt.length;
    this.#text = new Int32Array(this.#size);
    this.#text.set(prediction);
    this.#text[prediction.length] = BORDER;
    this.#text.set(prompt, prediction.length + 1);
    this.#length = prediction.length > 0 ? HEAD_START : 0;
    this.#grow();
  }

  append(token: number): void {
    if (this.#size === this.#text.length) this.#grow();
    const goesOn = this.#length > 0 && this.#text[this.#place++] === token;
    this.#length = goesOn ? this.#length + 1 : 0;
    this.#text[this.#size++] = token;
    this.#index(this.#size, this.#length < LONG);
  }

  guess(most: number): Guess[] {
    const guesses: Guess[] = [];
    for (let at = this.#place; this.#length > 0 && guesses.length < most; at++) {
      // A match that runs into the text's end repeats.
      const token = (at < this.#size ? this.#text[at] : guesses[at - this.#size]?.token) as number;
      if (token === BORDER) break;
      guesses.push({ token, kind: kindOf(this.#length + guesses.length) });
    }
    return guesses;
  }

  #grow(): void {
    const text = new Int32Array(2 ** Math.ceil(Math.log2(this.#size + 1024)));
    text.set(this.#text);
    this.#text = text;
    this.#places = new Int32Array(SLOTS_PER_TOKEN * text.length);
    for (let end = 1; end <= this.#size; end++) this.#index(end, false);
  }

  /** Enters the runs that end at `end`. If `searches`, it first tries those that they replace as matches. */
  #index(end: number, searches: boolean): void {
    const [text, places] = [this.#text, this.#places];
    const shift = Math.clz32(places.length) + 1;
    let [hash, length] = [0, 0];
    for (const run of RUNS) {
      if (run > end) return;
      while (length < run) hash = Math.imul(hash + (text[end - ++length] as number) + 2, 0x9e3779b1);
      const slot = hash >>> shift;
      if (searches) this.#try(places[slot] as number);
      places[slot] = end;
    }
  }

  #try(place: number): void {
    const [text, size] = [this.#text, this.#size];
    if (place === size || text[place] === BORDER) return;
    let length = 0;
    while (length < Math.min(place, LONG) && text[place - 1 - length] === text[size - 1 - length]) length++;
    if (length > this.#length) [this.#place, this.#length] = [place, length];
  }
}
