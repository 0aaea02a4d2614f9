import type { Description, Format } from './format.js';
import { harmony } from './harmony.js';
import { taggedFormat } from './tagged.js';

export const formatOf = (description: Description): Format =>
  description.name === 'harmony' ? harmony : taggedFormat(description);
