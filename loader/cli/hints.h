/* Errors for words and options that were not understood, with what was probably meant. */
#ifndef LOADER_CLI_HINTS_H
#define LOADER_CLI_HINTS_H

/* For a plain word on the command line of a recording. `previous` is the word before it. */
void hint_at_word(const char *word, const char *previous, const char *subcommands);

/* `word` is --NAME or --NAME=VALUE if `letter` is 0. `takes` holds the subcommand's TAKES_ bits. */
void hint_at_option(const char *word, int letter, unsigned takes);

#endif
