// A model's tokenizer has a thread of its own, so that a text waits for no pass and holds none up. The model's
// worker starts it, and then hands it a port on which the caller asks directly.
import { type MessagePort, workerData } from 'node:worker_threads';
import type { EngineTokenizer, TokenizerSource } from './engine.js';
import { newWorker } from './entry.js';
import type { TokenizerCalls, Vocabulary } from './protocol.js';
import { channelOf, connect } from './rpc.js';
import { connectToParent, exitOf } from './thread.js';
import { packVocabulary } from './tokenizer.js';

interface Description extends Pick<EngineTokenizer, 'sampling'> {
  vocabulary: Vocabulary;
}

interface StartCalls {
  describe(vocabSize: number): Promise<Description>;
}

/** On the model's worker. If the thread fails later, so does the worker. */
export async function startTokenizer({ entry, data }: TokenizerSource, port: MessagePort, vocabSize: number) {
  const worker = newWorker(entry, { workerData: { data, port }, transferList: [port] });
  const exited = exitOf(worker, "the tokenizer's thread");
  const description = await connect<StartCalls>(channelOf(worker), {}, exited).describe(vocabSize);
  worker.on('error', (error) => {
    throw error;
  });
  return description;
}

/** The main function of a tokenizer's worker file. `load` gets the `data` of its source. */
export function runTokenizer<Data>(load: (data: Data) => EngineTokenizer | Promise<EngineTokenizer>): void {
  const { data, port } = workerData as { data: Data; port: MessagePort };
  connectToParent({
    async describe(vocabSize) {
      const tokenizer = await load(data);
      connect(channelOf(port), {
        encode: (texts, options) => texts.map((text) => tokenizer.encode(text, options)),
      } satisfies TokenizerCalls);
      return { vocabulary: packVocabulary(tokenizer, vocabSize), sampling: tokenizer.sampling };
    },
  } satisfies StartCalls);
}
