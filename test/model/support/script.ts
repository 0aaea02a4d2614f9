export const VOCAB_SIZE = 300;
/** Large, so that a store's records are far more than a pipe holds. */
export const DIM = 1024;
/** What the scripted engine does on seeing each of these tokens. */
export const [ABORT, HANG, THROW] = [297, 298, 299];
