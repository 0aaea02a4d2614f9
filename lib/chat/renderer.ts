// The two steps of building a prompt whose cost has no good bound: rendering the template, and compiling a
// grammar. They keep nothing that matters, so the thread that runs them can be ended at any time.
import type { Grammar } from '../grammar/grammar.js';
import { compilePattern } from './constraint.js';
import { type Description, type Format, optional } from './formats/format.js';
import { formatOf } from './formats/index.js';
import { Markers, type MarkerTokens } from './markers.js';
import type { PromptRequest } from './request.js';
import { ChatTemplate, type Rendered, type SpecialTexts } from './template.js';
import type { Tool } from './types.js';

export interface RendererSettings {
  template: string;
  special: SpecialTexts;
  markers: MarkerTokens;
  /** The texts of the tokens that end a reply. */
  stops: string[];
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

  constructor({ template, special, markers, stops, addsSpace }: RendererSettings) {
    this.#template = new ChatTemplate(template, special, stops, new Markers(markers));
    this.#format = formatOf(this.#template.description);
    this.#addsSpace = addsSpace;
  }

  describe(): Description {
    return this.#template.description;
  }

  render(request: PromptRequest): Rendered {
    return this.#template.render(request);
  }

  /** The grammar of the reply to `prompt`. There is a schema, or a tool may be called. */
  compile(
    { tools, mayCall, required, schema, parallelToolCalls: parallel }: Constraints,
    prompt: string,
    skippedTokens: ReadonlySet<number>,
  ): Grammar | undefined {
    if (required.length === 0 && !schema) return this.#compileFree(tools, parallel, prompt);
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

  /**
   * The request asked for no constraint, so it is never refused for one. Tools that are too much to compile bind only
   * their names, or else nothing.
   */
  #compileFree(tools: Tool[], parallel: boolean, prompt: string): Grammar | undefined {
    const unbound = tools.map(({ name }) => ({ name, parameters: { additionalProperties: true } }));
    for (const allowed of [tools, unbound]) {
      try {
        return compilePattern(this.#format.freePattern({ tools: allowed, parallel }, prompt), 'tools');
      } catch (error) {
        if (!(error instanceof RangeError || error instanceof TypeError)) throw error;
      }
    }
    return undefined;
  }
}
