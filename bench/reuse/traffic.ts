// Made-up traffic of many users, who share a system prompt and speak in random order.
import { lengthOf, type Piece, type Request, type Traffic } from './request.js';

export interface Habits {
  /** The share of users whose replies start with thinking, which their next prompt leaves out. */
  thinkers?: number;
  /** The share of turns that replace a message: mostly the last one, and otherwise any. */
  edits?: number;
  /** The share of turns that send the last prompt again, for another reply. */
  repeats?: number;
  /** A conversation of more messages than this starts again from a summary and its last two. */
  mostMessages?: number;
  /** Each conversation starts with one of this many documents, some of them far more often than others. */
  documents?: number;
  /** The share of new conversations that branch off another, which goes on too. */
  forks?: number;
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
  regenerating: { edits: 0.1, repeats: 0.2 },
  summaries: { thinkers: 0.5, mostMessages: 10 },
  documents: { thinkers: 0.5, mostTurns: 4, documents: 16 },
  branches: { thinkers: 0.5, mostTurns: 8, forks: 0.7 },
};

const SYSTEM_TOKENS = 2000;
const TURNS_PER_USER = 14;
// The states that are always needed: two for a step, and one for the system prompt.
const SPARE_STATES = 3;

interface User {
  /** What comes between the system prompt and the messages. */
  opening: Piece[][];
  messages: Piece[][];
  thinks: boolean;
  turnsLeft: number;
  /** The messages of the last prompt, and its reply. */
  held: Piece[][];
}

/**
 * Where users leave, the memory needed can count each at the mean length at which they do, as the manual's rule does.
 * The peak of what they hold at one time is less.
 */
export const NEEDS = ['peak', 'full-length'] as const;

export function manyUsers(
  name: string,
  habits: Habits,
  userCount = 24,
  seed = 1,
  need: (typeof NEEDS)[number] = 'peak',
): Traffic {
  const {
    thinkers = 0,
    edits = 0,
    repeats = 0,
    mostMessages,
    documents = 0,
    forks = 0,
    mostTurns,
    oneOffs = 0,
  } = habits;
  let state = 48_271 * seed;
  const random = (): number => {
    state = (state * 48_271) % (2 ** 31 - 1);
    return state / 2 ** 31;
  };
  const between = (least: number, most: number): number => least + Math.floor(random() * (most - least + 1));
  let ids = 0;
  const text = (least: number, most = least): Piece => ({ id: ids++, length: between(least, most) });
  const [system, header] = [text(SYSTEM_TOKENS), text(3)];
  const library = Array.from({ length: documents }, () => [text(1500, 6000)]);
  const anyDocument = (): number => Math.floor((documents + 1) ** random()) - 1;
  const newUser = (): User => ({
    opening: documents > 0 ? library.slice(anyDocument()).slice(0, 1) : [],
    messages: [],
    thinks: random() < thinkers,
    turnsLeft: mostTurns ? between(2, mostTurns) : Number.POSITIVE_INFINITY,
    held: [],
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

  const nextPrompt = (messages: Piece[][]): void => {
    const pairs = messages.length / 2;
    if (pairs > 0 && repeats > 0 && random() < repeats) return void messages.pop();
    if (pairs > 0 && random() < edits)
      messages.length = 2 * (random() < 0.75 ? pairs - 1 : between(0, pairs - 1));
    if (mostMessages && messages.length > mostMessages)
      messages.splice(0, messages.length - 2, [text(300, 600)], [header, text(10)]);
    messages.push([messages.length === 0 ? text(300, 1500) : text(30, 400)]);
  };

  const users = Array.from({ length: userCount }, newUser);
  let [peakTokens, longestOneOff] = [0, 0];
  const finished: Piece[][] = [];
  for (let turn = 0; turn < userCount * TURNS_PER_USER; turn++) {
    const index = between(0, userCount - 1);
    const user = users[index] ?? newUser();
    nextPrompt(user.messages);
    const answer = text(50, 450);
    const reply = user.thinks ? [text(100, 700), answer] : [answer];
    send([[system], ...user.opening, ...user.messages], reply);
    user.held = [...user.messages, [header, ...reply]];
    user.messages.push([header, answer]);
    const held = new Set([...library, ...users.flatMap(({ held }) => held)]);
    peakTokens = Math.max(peakTokens, lengthOf([...held].flat()));
    if (--user.turnsLeft === 0) {
      finished.push(user.held.flat());
      const parent = forks > 0 && random() < forks ? users[between(0, userCount - 1)] : undefined;
      users[index] = { ...newUser(), messages: [...(parent?.messages ?? [])] };
    }

    for (let i = 0; i < oneOffs; i++) {
      const messages = [...(random() < 0.5 ? [[system]] : []), [text(200, 2000)]];
      longestOneOff = Math.max(longestOneOff, send(messages, [text(20, 200)]));
    }
  }
  // An edit or a branch resumes before the last message, and nothing tells when. So each user needs both that and the end.
  const statesEach = edits > 0 || forks > 0 ? 2 : 1;
  const userTokens =
    need === 'peak' || finished.length === 0
      ? peakTokens
      : lengthOf(library.flat()) + (userCount * lengthOf(finished.flat())) / finished.length;
  return {
    name,
    requests,
    budgets: [0.5, 0.8, 1.1, 1.5, 2, 3],
    hasTargets: true,
    bytesNeeded: (tokenBytes, stateBytes) =>
      (SYSTEM_TOKENS + userTokens + longestOneOff) * tokenBytes +
      (statesEach * userCount + documents + SPARE_STATES) * stateBytes,
  };
}
