/**
 * Characters that show nothing, pass for a plain space or reorder their neighbours, and the excess of a pile of
 * combining marks, which would draw over other lines.
 */
const HIDDEN =
  /((?:(?![ \t\n]|\r\n)[\p{Cc}\p{Cf}\p{Cs}\p{Co}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]|(?<=\p{M}{4})\p{M})+)/u;
const NAMED_PER_RUN = 8;

const codeOf = (character: string): string =>
  `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, '0')}`;

/** The parts with an odd index are runs of hidden characters, and the others are the text between them. */
export const splitAtHidden = (text: string): string[] => text.split(HIDDEN);

/** Names a run of hidden characters, such as "U+202E U+200B". */
export function nameRun(run: string): string {
  const characters = [...run];
  const more = characters.length - NAMED_PER_RUN;
  return characters.slice(0, NAMED_PER_RUN).map(codeOf).join(' ') + (more > 0 ? ` and ${more} more` : '');
}

/** Spells out the characters that could hide or reorder text that a person reads. */
export const revealHidden = (text: string): string =>
  splitAtHidden(text)
    .map((part, index) => (index % 2 ? `[${nameRun(part)}]` : part))
    .join('');
