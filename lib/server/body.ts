// A request's JSON. Parsing and checking it take the HTTP thread a time that grows with its values, so a quick
// scan refuses too many first.
import type { FastifyInstance } from 'fastify';
import { MAX_NESTING, MAX_VALUES, measureJson } from '../chat/limits.js';
import { invalid } from './errors.js';

export function parseJsonBodies(server: FastifyInstance): void {
  // A schema or a call's input may have a property of any name, and bodies are never merged into other objects.
  const parse = server.getDefaultJsonParser('ignore', 'ignore');
  // That leaves no parser for plain text, which a browser lets any page post without a CORS preflight.
  server.removeAllContentTypeParsers();
  server.addContentTypeParser<string>('application/json', { parseAs: 'string' }, (request, text, done) => {
    const { nesting, values } = measureJson(text);
    if (nesting > MAX_NESTING)
      done(invalid('body', `expected arrays and objects at most ${MAX_NESTING} deep`));
    else if (values > MAX_VALUES) done(invalid('body', `expected at most ${MAX_VALUES} values`));
    else void parse(request, text, done);
  });
}
