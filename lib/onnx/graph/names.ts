// The inputs and outputs that every exporter names alike.
export const TOKENS = 'input_ids';
export const MASK = 'attention_mask';
export const POSITIONS = 'position_ids';
export const LOGITS = 'logits';

/** `[1, tokens]`, for the rotations that are taken out of attention nodes. */
export const OWN_POSITIONS = 'pagewise/positions';
