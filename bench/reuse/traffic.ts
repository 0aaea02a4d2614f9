// Made-up traffic of many users, who share a system prompt and speak in random order.
import { lengthOf, type Piece, type Request, type Traffic } from './request.js';

export interface Habits {
  /** The share of users whose replies start with thinking, which their next prompt leaves out. */
  thinkers?: number;
  /** The share of turns that replace a message: mostly the last one, and otherwise any. */
  edits?: number;
  /** A user leaves after 2 to this many turns, and another comes. */
  mostTurns?: number;
  /** Prompts that are never continued, for each turn. Half of them start with the system prompt. */
  oneOffs?: number;
}

export const HABITS: Record<string, Habits> = {
  appends: {},
  'stripped thinking': { thinkers: 1 },
  mixed: { thinkers: 0.5 },
  edits: { edits: 0.1 },
  'users come and go': { thinkers: 0.5, mostTurns: 8 },
  'one-off flood': { thinkers: 0.5, oneOffs: 4 },
};

const SYSTEM_TOKENS = 2000;
const TURNS_PER_USER = 14;
// The states that are always needed: two for a step, and one for the system prompt.
const SPARE_STATES = 3;

interface User {
  messages: Piece[][];
  thinks: boolean;
  turnsLeft: number;
  /** Of the last prompt and its reply, after the system prompt. */
  heldTokens: number;
}

export function manyUsers(name: string, habits: Habits, userCount = 24, seed = 1): Traffic {
  const { thinkers = 0, edits = 0, mostTurns, oneOffs = 0 } = habits;
  let state = 48_271 * seed;
  const random = (): number => {
    state = (state * 48_271) % (2 ** 31 - 1);
    return state / 2 ** 31;
  };
  const between = (least: number, most: number): number => least + Math.floor(random() * (most - least + 1));
  let ids = 0;
  const text = (least: number, most = least): Piece => ({ id: ids++, length: between(least, most) });
  const [system, header] = [text(SYSTEM_TOKENS), text(3)];
  const newUser = (): User => ({
    messages: [],
    thinks: random() < thinkers,
    turnsLeft: mostTurns ? between(2, mostTurns) : Number.POSITIVE_INFINITY,
    heldTokens: 0,
  });

  const requests: Request[] = [];
  const send = (messages: Piece[][], reply: Piece[]): number => {
    const prompt = [...messages.flat(), header];
    requests.push({
      prompt,
      marks: messages.map((_, i) => lengthOf(messages.slice(0, i + 1).flat())),
      reply,
    });
    return lengthOf([...prompt, ...reply]);
  };

  const users = Array.from({ length: userCount }, newUser);
  let [peakTokens, longestOneOff] = [0, 0];
  for (let turn = 0; turn < userCount * TURNS_PER_USER; turn++) {
    const index = between(0, userCount - 1);
    const user = users[index] ?? newUser();
    const pairs = user.messages.length / 2;
    if (pairs > 0 && random() < edits)
      user.messages.length = 2 * (random() < 0.75 ? pairs - 1 : between(0, pairs - 1));
    user.messages.push([user.messages.length === 0 ? text(300, 1500) : text(30, 400)]);
    const answer = text(50, 450);
    const reply = user.thinks ? [text(100, 700), answer] : [answer];
    user.heldTokens = send([[system], ...user.messages], reply) - SYSTEM_TOKENS;
    user.messages.push([header, answer]);
    peakTokens = Math.max(
      peakTokens,
      users.reduce((sum, { heldTokens }) => sum + heldTokens, 0),
    );
    if (--user.turnsLeft === 0) users[index] = newUser();

    for (let i = 0; i < oneOffs; i++) {
      const messages = [...(random() < 0.5 ? [[system]] : []), [text(200, 2000)]];
      longestOneOff = Math.max(longestOneOff, send(messages, [text(20, 200)]));
    }
  }
  // A user who edits resumes at the end or before the last message, so needs both.
  const statesEach = edits > 0 ? 2 : 1;
  return {
    name,
    requests,
    budgets: [0.5, 0.8, 1.1, 1.5, 2, 3],
    bytesNeeded: (tokenBytes, stateBytes) =>
      (SYSTEM_TOKENS + peakTokens + longestOneOff) * tokenBytes +
      (statesEach * userCount + SPARE_STATES) * stateBytes,
  };
}
