// The server's log for a person at a terminal: a line for each event, and below them the prefills in progress.
import type { ReplyStream } from '../server/protocol.js';
import type { RequestFacts } from '../server/request-log.js';

export interface Terminal {
  columns?: number;
  write(text: string): unknown;
}

interface Entry extends Partial<RequestFacts> {
  level: number;
  time: number;
  msg?: string;
  err?: { stack?: string };
}

const REDRAW_MS = 250;
const CLEAR_LINE = '\r\x1b[K';
const [WARN, ERROR] = [40, 50];

const count = (value = 0) => value.toLocaleString('en-US');
const atRate = (rate: number | undefined) => (rate === undefined ? '' : ` at ${count(rate)}/s`);
/** A path or an error may hold a client's text, which must not steer the terminal or forge a line. */
const printable = (text: string) => text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, '\uFFFD');

function describeRequest(entry: Entry): string {
  const {
    method,
    path,
    status,
    outcome,
    ms = 0,
    promptTokens,
    reused = 0,
    shifted = 0,
    level,
    msg = '',
  } = entry;
  const parts = [`${method} ${path} ${status}`];
  if (promptTokens !== undefined) {
    parts.push(
      `reused ${count(reused + shifted)} of ${count(promptTokens)}`,
      `computed ${count(entry.computedTokens)}${atRate(entry.computedPerSecond)}`,
      `wrote ${count(entry.writtenTokens)}${atRate(entry.writtenPerSecond)}`,
    );
  }
  if (entry.draftedTokens)
    parts.push(`accepted ${count(entry.acceptedTokens)} of ${count(entry.draftedTokens)} drafted`);
  if (entry.leftOutTools) parts.push(`left out ${entry.leftOutTools.join(' and ')}`);
  parts.push(`${outcome} after ${(ms / 1000).toFixed(1)} s`);
  // A message that is no warning or error only repeats the figures.
  const says = level >= WARN || (promptTokens === undefined && msg !== outcome);
  return parts.join(', ') + (says ? `; ${msg}` : '');
}

export class TerminalLog {
  /** For the server to fill. */
  readonly prefilling = new Set<ReplyStream>();
  readonly #terminal: Terminal;
  readonly #timer: NodeJS.Timeout;
  #progress = '';

  constructor(terminal: Terminal) {
    this.#terminal = terminal;
    this.#timer = setInterval(() => this.drawProgress(), REDRAW_MS).unref();
  }

  /** Takes a line of the JSON log. */
  write(line: string): void {
    const entry = JSON.parse(line) as Entry;
    const time = new Date(entry.time).toTimeString().slice(0, 8);
    const label = entry.level >= ERROR ? 'error: ' : entry.level >= WARN ? 'warning: ' : '';
    const text = entry.method ? describeRequest(entry) : (entry.msg ?? '');
    const frames = entry.err?.stack?.split('\n').filter((frame) => frame.startsWith('    at ')) ?? [];
    this.#show('');
    this.#terminal.write(`${[`${time} ${label}${text}`, ...frames].map(printable).join('\n')}\n`);
  }

  drawProgress(): void {
    const parts = Array.from(this.prefilling, ({ prefilled, usage: { promptTokens } }) => {
      const percent = Math.floor((100 * prefilled) / promptTokens);
      return `${count(prefilled)} of ${count(promptTokens)} tokens (${percent}%)`;
    });
    this.#show(parts.length > 0 ? `prefill: ${parts.join('; ')}` : '');
  }

  close(): void {
    clearInterval(this.#timer);
    this.#show('');
  }

  /** A line that wrapped could not be cleared. */
  #show(progress: string): void {
    if (progress !== this.#progress)
      this.#terminal.write(CLEAR_LINE + progress.slice(0, (this.#terminal.columns || 80) - 1));
    this.#progress = progress;
  }
}
