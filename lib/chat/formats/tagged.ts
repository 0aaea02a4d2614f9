// The common kind of reply: reasoning between two tags, and then text in which a marker starts each call.
import { type Parsing, Reader } from '../reader.js';
import { callsPattern, literal } from './call-patterns.js';
import {
  argumentsPattern,
  type Description,
  type Format,
  type Output,
  optional,
  type Pattern,
  SPACE,
} from './format.js';
import { CallReader } from './read-call.js';
import { type CallSyntax, isSpace, isTag, piecesOf, skipLoosely, THINK, triggersOf } from './syntax.js';

/** From the end of `open`. Says whether there was a call. */
function* readCalls(syntax: CallSyntax, reader: CallReader, input: Reader, output: Output): Parsing<boolean> {
  const { again = '', close } = syntax;
  const skipEach = function* (text: string): Parsing {
    for (const piece of piecesOf(text)) if (!isSpace(piece)) yield* skipLoosely(input, piece);
  };
  for (let count = 0; ; count++) {
    const outcome = yield* reader.read(input, output);
    if (outcome !== 'whole') return outcome === 'cut' || count > 0;
    output.argumentsEnded();
    yield* skipEach(syntax.tail);
    // A reply that may have only one call ends once nothing is left to close.
    if (isSpace(close)) output.called();
    const goesOn = again !== '' && (yield* skipLoosely(input, again));
    if (!goesOn) yield* skipEach(close);
    output.called();
    if (!goesOn) return true;
  }
}

export function taggedFormat({ name, thought, calls, stops, tokens }: Description): Format {
  const [open, close] = thought ?? [];
  const triggers = calls ? triggersOf(calls) : new Map<string, string>();
  // An answer may well speak of these two. Other tags of reasoning are never text.
  const thoughtTags = thought && open !== THINK[0] ? thought : [];
  const isOpen = (written: string) => written.trim() === open;

  function replyPrefix(prompt: string): string {
    const at = open === undefined ? -1 : prompt.lastIndexOf(open);
    const inside = prompt.slice(at + (open?.length ?? 0)).trim();
    return at >= 0 && (inside === '' || inside === close) ? prompt.slice(at) : '';
  }

  /** After a trigger. */
  function* readSection(
    trigger: string,
    reader: CallReader,
    input: Reader,
    output: Output,
  ): Parsing<boolean> {
    const rest = triggers.get(trigger) as string;
    return (
      (yield* skipLoosely(input, rest)) && (yield* readCalls(calls as CallSyntax, reader, input, output))
    );
  }

  /** If the text is only whole calls of the tools, returns steps that report those calls to an output. */
  function onlyCalls(text: string, reader: CallReader): ((output: Output) => void)[] | undefined {
    const input = Object.assign(new Reader(), { ahead: text, ended: true });
    const steps: ((output: Output) => void)[] = [];
    let [unended, areKnown] = [0, true];
    const recorder: Output = {
      text() {},
      reasoning() {},
      call(called) {
        unended++;
        areKnown &&= reader.isTool(called);
        steps.push((output) => output.call(called));
      },
      arguments: (json) => void steps.push((output) => output.arguments(json)),
      argumentsEnded() {
        unended--;
        steps.push((output) => output.argumentsEnded());
      },
      called: () => void steps.push((output) => output.called()),
    };
    while (input.ahead.trim() !== '') {
      input.ahead = input.ahead.trimStart();
      const trigger = [...triggers.keys()].find((one) => input.ahead.startsWith(one));
      if (
        trigger === undefined ||
        !readSection(input.take(trigger.length), reader, input, recorder).next().value
      )
        return undefined;
    }
    return unended === 0 && areKnown ? steps : undefined;
  }

  /** Calls that end both the reasoning and the reply were meant to be made. Any others are only thought about. */
  function* readThought(input: Reader, output: Output, reader: CallReader | undefined): Parsing {
    const tags = thought as readonly string[];
    let found: string | undefined;
    do found = yield* input.stream([...tags, ...(reader ? triggers.keys() : [])], output.reasoning);
    while (found === open);
    if (found === undefined || found === close || !reader) return void (yield* input.space());
    const held = found + (yield* input.until(close as string))[0];
    yield* input.space();
    const isLast = (yield* input.peek()) === '';
    const [first = ''] = triggers.keys();
    // The calls may follow a mere mention of the marker.
    for (const at of isLast ? new Set([0, held.indexOf(first, 1), held.lastIndexOf(first)]) : []) {
      const steps = at < 0 ? undefined : onlyCalls(held.slice(at), reader);
      if (!steps) continue;
      output.reasoning(held.slice(0, at));
      for (const step of steps) step(output);
      return;
    }
    output.reasoning(held);
  }

  return {
    name,
    markers: [...(thought ?? []), ...tokens],
    stops,
    callOpener: [...triggers.keys()].find(isTag),
    replyPrefix,
    skipReasoning: (written) => (isOpen(written) ? `\n${close}\n\n` : ''),

    *parse(input, output, tools, answersInJson) {
      const reader = calls && tools.length > 0 ? new CallReader(calls, tools) : undefined;
      let space = yield* input.space();
      for (let hasThought = false; thought; hasThought = true) {
        if (yield* input.skip(thought[1])) yield* input.space();
        else if ((!hasThought || thoughtTags.length > 0) && (yield* input.skip(thought[0])))
          yield* readThought(input, output, reader);
        else break;
        space = '';
      }
      output.text(space);
      if (reader && calls?.open === '') {
        yield* input.skip('<|python_tag|>');
        while (yield* readCalls(calls, reader, input, output)) yield* skipLoosely(input, ';');
      }
      let startsCall = false;
      for (const trigger of reader && answersInJson ? triggers.keys() : [])
        startsCall ||= yield* input.isAt(trigger);
      if (answersInJson && !startsCall) return void (yield* input.stream([], output.text));

      const markers = [...thoughtTags, ...(reader ? [...triggers.keys(), ...tokens] : [])];
      for (
        let found = yield* input.stream(markers, output.text);
        found;
        found = yield* input.stream(markers, output.text)
      ) {
        if (found === open) yield* readThought(input, output, reader);
        else if (
          reader &&
          triggers.has(found) &&
          !(yield* readSection(found, reader, input, output)) &&
          !input.ended
        )
          output.text(found);
      }
    },

    pattern({ tools, answer, parallel }, prompt) {
      const thinking: Pattern = [{ through: close ?? '' }, SPACE];
      const mayThink = open !== undefined && !prompt.trimEnd().endsWith(close as string);
      const start = isOpen(replyPrefix(prompt)) ? thinking : mayThink ? optional([open, thinking]) : '';
      const bodies = answer === undefined ? [] : [answer];
      if (calls && tools.length > 0) bodies.push([literal(calls.open), callsPattern(calls, tools, parallel)]);
      return [start, { oneOf: bodies }];
    },

    freePattern({ tools, parallel }, prompt) {
      const syntax = calls as CallSyntax;
      if (syntax.open === '' && syntax.call.shape === 'object') {
        const { nameKey, argumentsKey } = syntax.call;
        const headOf = (called: string) => `{"${nameKey}": ${JSON.stringify(called)}, "${argumentsKey}": `;
        return {
          free: new Map(tools.map((tool) => [headOf(tool.name), [argumentsPattern(tool), SPACE, '}']])),
        };
      }
      const section = callsPattern(syntax, tools, parallel);
      const inText = new Map<string, Pattern>();
      const inThought = new Map<string, Pattern>();
      for (const [trigger, rest] of triggers) {
        const [gap = ''] = /^\s/.exec(rest) ?? [];
        inText.set(trigger, [gap ? '' : SPACE, literal(rest), section]);
        // Reasoning may mention a marker within a line.
        inThought.set(trigger + gap, [literal(rest.slice(gap.length)), section]);
      }
      const thinking: Pattern = { free: inThought, until: close };
      if (open !== undefined) inText.set(open, thinking);
      return [isOpen(replyPrefix(prompt)) ? thinking : '', { free: inText }];
    },
  };
}
