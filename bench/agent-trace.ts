// An agent's traffic, as token ids.

export interface Request {
  kind: 'first' | 'append' | 'stripped' | 'header' | 'side';
  prompt: number[];
  /** The ends of the prompt's messages. */
  checkpoints: number[];
  reply: number[];
}

const SYSTEM_TOKENS = 32_000;
const TURNS = 20;
const TURNS_PER_TASK = 5;
const HEADER_CHANGES_AT = 13;

let nextToken = 0;

/** Tokens that nothing else has. */
export function text(length: number): number[] {
  return Array.from({ length }, () => nextToken++);
}

/**
 * Each task is a user's message and tool rounds. The agent's thinking stays in the prompt during its task,
 * and is stripped when the next one starts. Two side requests follow each turn: one on its own, and one that
 * starts like the system prompt.
 */
export function agentTrace(): Request[] {
  const system = text(SYSTEM_TOKENS);
  const messages = [{ tokens: system, thinking: 0 }];
  const requests: Request[] = [];
  for (let turn = 0; turn < TURNS; turn++) {
    let kind: Request['kind'] = turn === 0 ? 'first' : 'append';
    if (turn > 0 && turn % TURNS_PER_TASK === 0) {
      kind = 'stripped';
      for (const message of messages)
        Object.assign(message, { tokens: message.tokens.slice(message.thinking), thinking: 0 });
    }
    if (turn === HEADER_CHANGES_AT) {
      kind = 'header';
      system.splice(40, 3, ...text(4));
    }
    if (messages[0]) messages[0].tokens = system;
    messages.push({ tokens: text(100 + ((turn * 173) % 400)), thinking: 0 });

    let end = 0;
    const checkpoints = messages.map(({ tokens }) => (end += tokens.length));
    const thinking = 80 + ((turn * 61) % 150);
    const reply = text(thinking + 60);
    requests.push({ kind, prompt: messages.flatMap(({ tokens }) => tokens), checkpoints, reply });
    messages.push({ tokens: reply, thinking });
    for (const prompt of [text(900), [...system.slice(0, 30), ...text(400)]]) {
      requests.push({ kind: 'side', prompt, checkpoints: [prompt.length], reply: text(20) });
    }
  }
  return requests;
}

/** For each request, the tokens that a cache with no limits would compute, its reply included. */
export function fewestTokens(requests: Request[]): number[] {
  const earlier: number[][] = [];
  return requests.map(({ prompt, reply }) => {
    const common = (other: number[]): number =>
      prompt.findIndex((token, i) => token !== other[i] || i === prompt.length - 1);
    const reused = Math.max(0, ...earlier.map(common));
    earlier.push([...prompt, ...reply]);
    return prompt.length - reused + reply.length;
  });
}
