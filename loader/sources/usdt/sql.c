/*
 * In a malformed statement, what looks like a name may be the inside of a string:
 *
 *     insert into users values ('O'Brien', 'hunter2')
 *
 * So at any sign that the quotes are out of step, all from the first string on becomes one ?.
 */
#include "loader/sources/usdt/translate.h"

#include <ctype.h>
#include <strings.h>

#define MAX_IDENTIFIER 63

struct scan {
    const char *at, *end;
    enum sql_dialect dialect;
    bool is_cut;
    const char *start; /* of the output */
    char *out;
    char *first_string; /* where its ? is */
    bool has_string;
    unsigned words; /* of this statement */
    bool is_about_role, expects_password;
};

static bool sees(const struct scan *scan, const char *text)
{
    size_t size = strlen(text);

    return (size_t)(scan->end - scan->at) >= size && memcmp(scan->at, text, size) == 0;
}

static int byte_at(const struct scan *scan, size_t offset)
{
    return offset < (size_t)(scan->end - scan->at) ? (unsigned char)scan->at[offset] : 0;
}

static bool in_word(int byte)
{
    return (unsigned)(byte | ' ') - 'a' < 26 || (unsigned)byte - '0' < 10 || byte == '_' ||
           byte >= 0x80;
}

static bool is_word(struct text word, const char *wanted)
{
    return word.size == strlen(wanted) && strncasecmp(word.data, wanted, word.size) == 0;
}

static void keep(struct scan *scan, size_t size)
{
    text_copy(&scan->out, (struct text){scan->at, size});
    scan->at += size;
}

static void hide_rest(struct scan *scan)
{
    *scan->out++ = '?';
    scan->at = scan->end;
}

static void hide_from_first_string(struct scan *scan)
{
    scan->out = scan->has_string ? scan->first_string : scan->out;
    hide_rest(scan);
}

static void end_unclosed(struct scan *scan)
{
    (scan->is_cut ? hide_rest : hide_from_first_string)(scan);
}

/* `scan->at` is just past the closing quote. */
static void end_string(struct scan *scan)
{
    scan->first_string = scan->has_string ? scan->first_string : scan->out;
    scan->has_string = true;
    if (in_word(byte_at(scan, 0)))
        hide_from_first_string(scan);
    else
        *scan->out++ = '?';
}

/* Whether \' closes a plain string depends on a setting of the server, which we cannot see. */
static void take_string(struct scan *scan, bool has_escapes)
{
    int quote = (unsigned char)*scan->at++;

    while (scan->at < scan->end) {
        int byte = byte_at(scan, 0);
        int next = byte_at(scan, 1);

        if (byte == '\\' && next == quote && !has_escapes) {
            hide_rest(scan);
            return;
        }
        bool is_pair = (byte == '\\' && next) || (byte == quote && next == quote);
        scan->at += 1 + is_pair;
        if (byte == quote && !is_pair) {
            end_string(scan);
            return;
        }
    }
    end_unclosed(scan);
}

static void take_quoted_name(struct scan *scan)
{
    const char *close = memchr(scan->at + 1, *scan->at, (size_t)(scan->end - scan->at - 1));
    size_t size = close ? (size_t)(close - scan->at + 1) : 0;

    if (!close)
        end_unclosed(scan);
    else if (size > MAX_IDENTIFIER + 2 || memchr(scan->at, '\'', size) ||
             memmem(scan->at, size, "$$", 2))
        hide_from_first_string(scan);
    else
        keep(scan, size);
}

/* $1 is a parameter, and $$ or $tag$ opens a string. */
static void take_dollar(struct scan *scan)
{
    size_t size = 1;

    while (in_word(byte_at(scan, size)))
        size++;
    if (byte_at(scan, size) != '$') {
        keep(scan, size);
        return;
    }
    size++;
    const char *close =
        memmem(scan->at + size, (size_t)(scan->end - scan->at) - size, scan->at, size);
    if (!close) {
        end_unclosed(scan);
        return;
    }
    scan->at = close + size;
    end_string(scan);
}

/* A sign is part of the value, and would also split one statement into two. */
static bool sees_negative_number(const struct scan *scan)
{
    const char *after = scan->out;

    if (byte_at(scan, 0) != '-' || !isdigit(byte_at(scan, 1)))
        return false;
    while (after > scan->start && isspace((unsigned char)after[-1]))
        after--;
    return after > scan->start && after[-1] && strchr("([,=<>+-*/", after[-1]);
}

static void take_number(struct scan *scan)
{
    scan->at += *scan->at == '-';
    for (int last = 0, byte; (byte = byte_at(scan, 0)); last = byte, scan->at++) {
        if (!in_word(byte) && byte != '.' &&
            !(tolower(last) == 'e' && (byte == '+' || byte == '-') && isdigit(byte_at(scan, 1))))
            break;
    }
    *scan->out++ = '?';
}

static void take_line_comment(struct scan *scan)
{
    /* Only PostgreSQL ends one at a carriage return. */
    while (scan->at < scan->end && *scan->at != '\n' &&
           (*scan->at != '\r' || scan->dialect != SQL_POSTGRES))
        scan->at++;
    *scan->out++ = '?';
}

static void take_block_comment(struct scan *scan)
{
    size_t depth = 0;

    do {
        int step = sees(scan, "/*") - sees(scan, "*/");

        depth += (size_t)step;
        scan->at += step ? 2 : 1;
        /* Not every dialect nests them. */
        if (depth > 1 && scan->dialect != SQL_POSTGRES)
            scan->at = scan->end;
    } while (depth && scan->at < scan->end);
    *scan->out++ = '?';
}

/* As a word processor makes them: U+2018 to U+201F. */
static bool has_curly_quote(struct text word)
{
    for (size_t i = 0; i + 2 < word.size; i++) {
        if (memcmp(word.data + i, "\xe2\x80", 2) == 0 && (word.data[i + 2] & 0xf8) == 0x98)
            return true;
    }
    return false;
}

static void note_word(struct scan *scan, struct text word)
{
    if (++scan->words == 2)
        scan->is_about_role =
            is_word(word, "role") || is_word(word, "user") || is_word(word, "group");
    scan->expects_password =
        is_word(word, "password") || (scan->is_about_role && is_word(word, "by"));
}

/* A word that touches a quote is a prefix such as E or U&, or a string that lacks its start. */
static void take_word(struct scan *scan, bool is_password)
{
    struct text word = {scan->at, 0};

    while (in_word(byte_at(scan, word.size)) ||
           (byte_at(scan, word.size) == '$' && byte_at(scan, word.size + 1) != '$'))
        word.size++;
    word.size += is_word(word, "u") && byte_at(scan, 1) == '&' && byte_at(scan, 2) == '\'';
    bool is_prefix = byte_at(scan, word.size) == '\'';

    if (has_curly_quote(word) || (is_prefix && word.size > 2 && scan->has_string) ||
        (is_password && scan->is_about_role && !is_prefix && !is_word(word, "null"))) {
        hide_from_first_string(scan);
    } else if (is_prefix) {
        scan->at += word.size;
        take_string(scan, is_word(word, "e"));
    } else {
        keep(scan, word.size);
        note_word(scan, word);
    }
}

static void take_token(struct scan *scan)
{
    int byte = byte_at(scan, 0);
    bool is_postgres = scan->dialect == SQL_POSTGRES;
    bool is_password = scan->expects_password;

    scan->expects_password &= isspace(byte) || byte == '=';
    if (byte == '\'' || (byte == '"' && (!is_postgres || is_password)))
        take_string(scan, false);
    else if (byte == '"' || byte == '`')
        take_quoted_name(scan);
    else if (byte == '$')
        take_dollar(scan);
    else if (isdigit(byte) || (byte == '.' && isdigit(byte_at(scan, 1))) ||
             sees_negative_number(scan))
        take_number(scan);
    else if (in_word(byte))
        take_word(scan, is_password);
    else if (sees(scan, "--") || (byte == '#' && !is_postgres))
        take_line_comment(scan);
    else if (sees(scan, "/*"))
        take_block_comment(scan);
    else
        keep(scan, 1);
    if (byte == ';')
        scan->words = scan->is_about_role = 0;
}

__attribute__((flatten)) struct text sql_redact(struct text statement, enum sql_dialect dialect,
                                                bool is_cut, char *buffer)
{
    struct scan scan = {statement.data,  statement.data + statement.size,
                        dialect,         is_cut,
                        .start = buffer, .out = buffer};

    while (scan.at < scan.end)
        take_token(&scan);
    return (struct text){buffer, (size_t)(scan.out - buffer)};
}
