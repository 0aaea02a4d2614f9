// The two steps of building a prompt whose cost has no good bound: rendering the template, and compiling a
// grammar. They keep nothing that matters, so the thread that runs them can be ended at any time.
import type { Grammar } from '../grammar/grammar.js';
import { compilePattern } from './constraint.js';
import { type Format, optional } from './formats/format.js';
import { formatOf } from './formats/index.js';
import { Markers, type MarkerTokens } from './markers.js';
import type { PromptRequest } from './request.js';
import { ChatTemplate, type Rendered, type SpecialTexts } from './template.js';

export interface RendererSettings {
  template: string;
  special: SpecialTexts;
  markers: MarkerTokens;
  /** Whether the tokenizer starts each text with a space. */
  addsSpace: boolean;
}

export type Constraints = Pick<
  PromptRequest,
  'tools' | 'mayCall' | 'required' | 'schema' | 'parallelToolCalls'
>;

export class Renderer {
  readonly #format: Format;
  readonly #template: ChatTemplate;
  readonly #addsSpace: boolean;

  constructor({ template, special, markers, addsSpace }: RendererSettings) {
    this.#format = formatOf(template);
    this.#template = new ChatTemplate(template, special, this.#format, new Markers(markers));
    this.#addsSpace = addsSpace;
  }

  render(request: PromptRequest): Rendered {
    return this.#template.render(request);
  }

  /** The grammar of the reply to `prompt`. There is a schema, or a tool is required. */
  compile(
    { tools, mayCall, required, schema, parallelToolCalls: parallel }: Constraints,
    prompt: string,
    skippedTokens: ReadonlySet<number>,
  ): Grammar {
    const allowed =
      required.length > 0 || !schema
        ? { tools: required, answer: undefined, parallel }
        : {
            tools: mayCall ? tools : [],
            answer: [this.#addsSpace ? optional(' ') : '', { json: schema, path: 'schema' }],
            parallel,
          };
    return compilePattern(
      this.#format.pattern(allowed, prompt),
      allowed.answer ? 'schema' : 'tools',
      skippedTokens,
    );
  }
}
