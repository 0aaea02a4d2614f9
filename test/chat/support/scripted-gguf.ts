// A one-layer Llama whose weights spell a script.
//
// Each piece of a reply is a token with a column of its own in the embeddings, and the output matrix maps that
// column to the next piece. Each `when` is a token too. Attention looks for the last-listed one in the prompt, and
// sets the column that starts its reply.
import { bytesOf, F32, type Metadata, type Tensor, writeGguf } from '../../../lib/gguf/convert/writer.js';
import { toByteLevel } from '../../../lib/model/byte-level.js';
import { markersOf, type Script } from './script.js';

const [NORMAL, CONTROL, USER_DEFINED] = [1, 3, 4];
const HEAD = 32;
/** With a huge base, RoPE all but leaves a head's last column alone. */
const UNTURNED = HEAD - 1;

/** A vocabulary has no text twice, so a piece grows until it is new. */
function cut(reply: string, taken: Set<string>): string[] {
  const pieces: string[] = [];
  let piece = '';
  for (const character of reply) {
    piece += character;
    if (piece.length < 4 || taken.has(piece)) continue;
    taken.add(piece);
    pieces.push(piece);
    piece = '';
  }
  while (piece !== '' && (piece.length < 2 || taken.has(piece))) {
    if (pieces.length === 0) throw new Error(`the reply ${reply} is too short, or is in the script twice`);
    piece = pieces.pop() + piece;
  }
  taken.add(piece);
  return piece ? [...pieces, piece] : pieces;
}

/** The first reply is the default. A `when` counts only if the prompt spells it, and not if a reply does. */
export async function writeScriptedGguf(path: string, script: Script, more: Metadata = {}): Promise<string> {
  const { template, controls, added, stopToken, bosToken } = markersOf(script);
  const cues = script.replies.slice(1).map(({ when }) => when);
  const taken = new Set([...controls, ...added, ...cues, 'ab']);
  const replies = script.replies.map(({ say }) => cut(say, taken));
  const bytes = Array.from({ length: 256 }, (_, byte) => toByteLevel(Uint8Array.of(byte)));
  const groups: [string[], number][] = [
    [bytes, NORMAL],
    [controls, CONTROL],
    [[...added, ...cues], USER_DEFINED],
    // llama.cpp wants at least one merge.
    [['ab', ...replies.flat().map((piece) => toByteLevel(Buffer.from(piece)))], NORMAL],
  ];
  const tokens = groups.flatMap(([texts]) => texts);
  const firstCue = 256 + controls.length + added.length;
  const firstPiece = firstCue + cues.length + 1;

  // Columns: any other token, each cue, each piece, and then each cue once attention has found it.
  const columnOf = (token: number) =>
    token < firstCue || token === firstPiece - 1 ? 0 : token - firstCue + 1;
  const found = columnOf(tokens.length);
  const width = Math.ceil((found + cues.length) / HEAD) * HEAD;
  const tensors: Tensor[] = [];
  const matrix = (name: string, rows: number, columns: number) => {
    const values = new Float32Array(rows * columns);
    tensors.push({
      name: `${name}.weight`,
      shape: rows > 1 ? [columns, rows] : [columns],
      type: F32,
      data: () => [bytesOf(values)],
    });
    return (row: number, column: number, value: number) => values.set([value], row * columns + column);
  };
  for (const name of ['blk.0.attn_norm', 'blk.0.ffn_norm', 'output_norm']) {
    const norm = matrix(name, 1, width);
    // So that a vector of length 1 stays as it is.
    for (let column = 0; column < width; column++) norm(0, column, width ** -0.5);
  }
  for (const name of ['gate', 'up']) matrix(`blk.0.ffn_${name}`, HEAD, width);
  matrix('blk.0.ffn_down', width, HEAD);
  const [embed, output] = ['token_embd', 'output'].map((name) => matrix(name, tokens.length, width));
  const [q, k, v] = ['q', 'k', 'v'].map((name) => matrix(`blk.0.attn_${name}`, HEAD, width));
  const attended = matrix('blk.0.attn_output', width, HEAD);

  for (const token of tokens.keys()) embed(token, columnOf(token), 1);
  q(UNTURNED, 0, 16);
  for (const cue of cues.keys()) {
    k(UNTURNED, columnOf(firstCue + cue), 10 * (cue + 1));
    v(cue, columnOf(firstCue + cue), 1);
    attended(found + cue, cue, 1);
  }
  let token = firstPiece;
  for (const [reply, pieces] of replies.entries()) {
    output(
      pieces.length > 0 ? token : stopToken,
      reply === 0 ? 0 : found + reply - 1,
      reply === 0 ? 50 : 100,
    );
    for (const rank of pieces.keys()) {
      output(rank === pieces.length - 1 ? stopToken : token + 1, columnOf(token), 400);
      token++;
    }
  }

  const metadata = {
    'general.architecture': 'llama',
    'llama.block_count': 1,
    'llama.context_length': script.contextLength ?? 2 ** 18,
    'llama.embedding_length': width,
    'llama.feed_forward_length': HEAD,
    'llama.attention.head_count': 1,
    'llama.attention.key_length': HEAD,
    'llama.attention.value_length': HEAD,
    'llama.attention.layer_norm_rms_epsilon': { f32: 1e-9 },
    'llama.rope.freq_base': { f32: 1e12 },
    'tokenizer.ggml.model': 'gpt2',
    'tokenizer.ggml.pre': 'gpt-2',
    'tokenizer.ggml.tokens': tokens,
    'tokenizer.ggml.token_type': Int32Array.from(groups.flatMap(([texts, type]) => texts.map(() => type))),
    'tokenizer.ggml.merges': ['a b'],
    'tokenizer.ggml.bos_token_id': bosToken,
    'tokenizer.ggml.eos_token_id': stopToken,
    'tokenizer.chat_template': template,
  };
  await writeGguf(path, { ...metadata, ...more }, tensors);
  return path;
}
