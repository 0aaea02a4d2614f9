// Ajv, with the draft that a schema names.
import { createRequire } from 'node:module';
import { Ajv, type Options } from 'ajv';
import { Ajv2019 } from 'ajv/dist/2019.js';
import { Ajv2020 } from 'ajv/dist/2020.js';
import Ajv04 from 'ajv-draft-04';
import addFormats from 'ajv-formats';

/** Says what is wrong with a text, or gives undefined if it is JSON that fits. */
export type Validator = (text: string) => string | undefined;

/** Ajv always adds the flag `u`, under which many published patterns are not valid. */
function regExp(source: string): RegExp {
  try {
    return new RegExp(source, 'u');
  } catch {
    return new RegExp(source);
  }
}

const OPTIONS: Options = {
  strict: false,
  strictNumbers: true,
  logger: false,
  validateSchema: false,
  ownProperties: true,
  inlineRefs: false,
  code: { optimize: false, regExp: Object.assign(regExp, { code: 'regExp' }) },
};

function ajvFor(draft: string, options: Options): Ajv {
  if (draft.includes('draft-04')) return new Ajv04.default(options);
  if (draft.includes('2019-09')) return new Ajv2019(options);
  if (draft.includes('2020-12')) return new Ajv2020(options);
  return new Ajv(options).addMetaSchema(
    createRequire(import.meta.url)('ajv/dist/refs/json-schema-draft-06.json'),
  );
}

/** A schema that names no draft gets the latest that can compile it. Throws if none can. */
export function validatorFor(schema: object): Validator {
  const named: unknown = Object(schema).$schema;
  let failure: unknown;
  for (const draft of typeof named === 'string' ? [named] : ['2020-12', 'draft-07', 'draft-04']) {
    try {
      const ajv = addFormats.default(ajvFor(draft, OPTIONS));
      // Ajv throws on draft 4's `id` in a later draft, where it means nothing.
      if (!draft.includes('draft-04')) ajv.removeKeyword('id');
      const fits = ajv.compile(schema);
      return (text) => {
        try {
          return fits(JSON.parse(text)) ? undefined : ajv.errorsText(fits.errors);
        } catch (error) {
          return String(error);
        }
      };
    } catch (error) {
      failure = error;
    }
  }
  throw failure;
}
