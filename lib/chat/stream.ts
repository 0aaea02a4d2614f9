// The choices of a reply as one stream.
import { setImmediate } from 'node:timers/promises';
import type { AssistantMessage, ChatEvent, ChatStream, Choice, Completion, ToolCall } from './types.js';

type Source = AsyncGenerator<ChatEvent>;

/**
 * Runs the sources, `atOnce` at a time, and gives their events as they come. It rejects if one is refused at once.
 * A source is read one event ahead, and `cancel` must end those that are waiting for the model.
 */
export async function merge(
  sources: readonly Source[],
  atOnce: number,
  cancel: () => void,
): Promise<AsyncIterableIterator<ChatEvent>> {
  const ready: [Source, ChatEvent][] = [];
  const unstarted = [...sources];
  let running = sources.length;
  let failure: { error: unknown } | undefined;
  let wake = (): void => {};
  const pull = async (source: Source): Promise<void> => {
    try {
      const { done, value } = await source.next();
      if (done) {
        running--;
        start(1);
      } else ready.push([source, value]);
    } catch (error) {
      failure ??= { error };
    }
    wake();
  };
  const start = (count: number) => {
    for (const source of unstarted.splice(0, count)) void pull(source);
  };
  const close = async (): Promise<IteratorResult<ChatEvent>> => {
    unstarted.length = 0;
    cancel();
    await Promise.allSettled(sources.map((source) => source.return(undefined)));
    [running, ready.length, failure] = [0, 0, undefined];
    wake();
    return { done: true, value: undefined };
  };
  const throwIfFailed = async (): Promise<void> => {
    if (!failure) return;
    const { error } = failure;
    await close();
    throw error;
  };

  start(atOnce);
  // A model checks a request before it sends it to its worker, so any refusal has arrived by the next iteration
  // of the event loop.
  await setImmediate();
  await throwIfFailed();
  const events: AsyncIterableIterator<ChatEvent> = {
    async next() {
      while (ready.length === 0 && running > 0 && !failure)
        await new Promise<void>((resolve) => (wake = resolve));
      await throwIfFailed();
      const [source, value] = ready.shift() ?? [];
      if (!source || !value) return close();
      void pull(source);
      return { done: false, value };
    },
    return: close,
    [Symbol.asyncIterator]: () => events,
  };
  return events;
}

export function addToMessage(message: AssistantMessage, event: ChatEvent): void {
  if (event.type === 'text') message.content += event.text;
  else if (event.type === 'reasoning') message.reasoning = (message.reasoning ?? '') + event.text;
  else if (event.type === 'toolCall')
    message.toolCalls = [...(message.toolCalls ?? []), { id: event.id, name: event.name, arguments: '' }];
  else if (event.type === 'toolArguments')
    (message.toolCalls?.[event.index] as ToolCall).arguments += event.text;
}

export async function collect(stream: ChatStream, n: number, hasLogprobs: boolean): Promise<Completion> {
  const choices = Array.from(
    { length: n },
    (): Choice => ({
      message: { role: 'assistant', content: '' },
      finishReason: 'stop',
      ...(hasLogprobs && { logprobs: [] }),
    }),
  );
  for await (const event of stream) {
    const choice = choices[event.choice] as Choice;
    addToMessage(choice.message, event);
    if (event.type === 'logprob') choice.logprobs?.push(event.logprob);
    else if (event.type === 'finish')
      Object.assign(choice, { finishReason: event.reason }, event.stop && { stop: event.stop });
  }
  return { choices, usage: stream.usage, reuse: stream.reuse, miss: stream.miss };
}
