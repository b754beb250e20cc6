/* POSTs OTLP requests. libcurl is loaded on first use, as linking it would slow every start. */
#include "loader/output/otlp/receiver.h"

#include "loader/os/log.h"
#include "loader/output/destination.h"

#ifdef HAVE_CURL

#include "lib/base/output.h"
#include "lib/base/units.h"
#include "lib/base/version.h"

#define CURL_DISABLE_TYPECHECK
#include <arpa/inet.h>
#include <curl/curl.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>

#define DEFAULT_PATH "/v1/traces"
#define MAX_RESPONSE (4 * MIB)
#define MAX_RETRY_AFTER 86400
#define POLL_MILLISECONDS 50

#define CURL_FUNCTIONS(ROW)   \
    ROW(global_init);         \
    ROW(easy_init);           \
    ROW(easy_setopt);         \
    ROW(easy_getinfo);        \
    ROW(easy_strerror);       \
    ROW(easy_cleanup);        \
    ROW(multi_init);          \
    ROW(multi_add_handle);    \
    ROW(multi_perform);       \
    ROW(multi_poll);          \
    ROW(multi_info_read);     \
    ROW(multi_remove_handle); \
    ROW(multi_cleanup);       \
    ROW(slist_append);        \
    ROW(slist_free_all);      \
    ROW(url);                 \
    ROW(url_set);             \
    ROW(url_get);             \
    ROW(url_cleanup);         \
    ROW(free)
#define DECLARE(name) __typeof__(curl_##name) *name
#define FIND(name) found &= (curl.name = dlsym(library, "curl_" #name)) != NULL

static struct {
    CURL_FUNCTIONS(DECLARE);
    bool is_ready;
} curl;

struct http {
    CURLU *url;
    CURL *easy;
    CURLM *multi;
    struct curl_slist *headers;
    struct output body;
};

static void load_library(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    bool found = true;

    library = library ? library : dlopen("libcurl-gnutls.so.4", RTLD_NOW);
    if (!library)
        return;
    CURL_FUNCTIONS(FIND);
    curl.is_ready = found && curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

static bool is_loopback(const char *host)
{
    struct in_addr address;

    return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0 ||
           (inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

/* libcurl takes http:///path for a URL with the host "path", which we refuse. */
static bool set_url(struct http *http, const char *url)
{
    char *path = NULL;
    char *host = NULL;
    bool is_valid =
        !curl.url_set(http->url, CURLUPART_URL, url, 0) &&
        url[strcspn(url, ":") + strlen("://")] != '/' &&
        !curl.url_get(http->url, CURLUPART_PATH, &path, 0) &&
        !curl.url_get(http->url, CURLUPART_HOST, &host, 0) &&
        (strcmp(path, "/") != 0 || !curl.url_set(http->url, CURLUPART_PATH, DEFAULT_PATH, 0));

    /* Never use a proxy for loopback, which would reach the proxy's own host. */
    if (is_valid && is_loopback(host))
        curl.easy_setopt(http->easy, CURLOPT_PROXY, "");
    curl.free(path);
    curl.free(host);
    if (!is_valid)
        log_error("%s is no valid URL; write http://HOST:4318, and percent-encode any password",
                  url_shown(url).text);
    return is_valid && !curl.easy_setopt(http->easy, CURLOPT_CURLU, http->url);
}

static bool add_header(struct http *http, const char *line)
{
    struct curl_slist *longer = line ? curl.slist_append(http->headers, line) : NULL;

    http->headers = longer ? longer : http->headers;
    return longer != NULL;
}

/* To libcurl, "Name:" removes a header, and "Name;" is an empty one. */
static bool set_headers(struct http *http, const struct otlp_settings *settings)
{
    bool added = add_header(http, "Content-Type: application/x-protobuf") &&
                 add_header(http, "Expect:") &&
                 (!settings->gzip || add_header(http, "Content-Encoding: gzip"));

    for (size_t i = 0; added && i < settings->headers.count; i++) {
        struct text name = settings->headers.items[i].key;
        struct text value = settings->headers.items[i].value;
        char *line;

        if (asprintf(&line, "%.*s%s%.*s", (int)name.size, name.data, value.size ? ": " : ";",
                     (int)value.size, value.data) < 0)
            return false;
        added = add_header(http, line);
        free(line);
    }
    return added && !curl.easy_setopt(http->easy, CURLOPT_HTTPHEADER, http->headers);
}

static size_t take_body(char *data, UNUSED size_t one, size_t size, void *context)
{
    struct output *body = context;

    if (body->used + size > MAX_RESPONSE)
        return 0;
    output_write(body, data, size);
    return size;
}

/* Redirects stay off, as by default: they would take the headers elsewhere. */
static bool set_options(struct http *http, const struct otlp_settings *settings)
{
    CURL *easy = http->easy;

    curl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)(settings->timeout / MILLISECOND));
    curl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
    curl.easy_setopt(easy, CURLOPT_WRITEDATA, &http->body);
    bool is_set =
        set_headers(http, settings) &&
        !curl.easy_setopt(easy, CURLOPT_USERAGENT, "tracebpf/" VERSION) &&
        (!settings->ca_file || !curl.easy_setopt(easy, CURLOPT_CAINFO, settings->ca_file)) &&
        (!settings->certificate ||
         !curl.easy_setopt(easy, CURLOPT_SSLCERT, settings->certificate)) &&
        (!settings->key || !curl.easy_setopt(easy, CURLOPT_SSLKEY, settings->key));

    if (!is_set)
        log_error("libcurl refused the headers or certificates; check that it was built with TLS");
    return is_set;
}

struct http *http_new(const char *url, const struct otlp_settings *settings)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load_library);
    if (!curl.is_ready) {
        log_error("cannot send to %s: libcurl 7.66 or later is not installed; install it (Debian: "
                  "libcurl4), or write otlp:FILE",
                  url_shown(url).text);
        return NULL;
    }
    struct http *http = calloc(1, sizeof *http);
    if (!http || !(http->url = curl.url()) || !(http->easy = curl.easy_init()) ||
        !(http->multi = curl.multi_init()))
        log_error("out of memory");
    else if (set_url(http, url) && set_options(http, settings))
        return http;
    http_free(http);
    return NULL;
}

/* The multi interface, unlike the easy one, can be cancelled at any moment. */
static CURLcode transfer(struct http *http, const atomic_bool *abandoned)
{
    CURLcode result = CURLE_ABORTED_BY_CALLBACK;
    int count;

    if (curl.multi_add_handle(http->multi, http->easy))
        return CURLE_OUT_OF_MEMORY;
    while (!*abandoned && !curl.multi_perform(http->multi, &count) && count)
        curl.multi_poll(http->multi, NULL, 0, POLL_MILLISECONDS, NULL);
    const CURLMsg *message = curl.multi_info_read(http->multi, &count);
    if (message)
        result = message->data.result;
    curl.multi_remove_handle(http->multi, http->easy);
    return result;
}

/* No connection, or one that ended with no response. */
static bool is_transient(CURLcode code)
{
    return code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_COULDNT_RESOLVE_HOST ||
           code == CURLE_COULDNT_CONNECT || code == CURLE_OPERATION_TIMEDOUT ||
           code == CURLE_GOT_NOTHING || code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR ||
           code == CURLE_SSL_CONNECT_ERROR || code == CURLE_HTTP2 || code == CURLE_HTTP2_STREAM;
}

struct response http_post(struct http *http, struct text body, const atomic_bool *abandoned)
{
    struct response response = {0};
    curl_off_t seconds = 0;
    const char *type = NULL;

    http->body.used = 0;
    curl.easy_setopt(http->easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.size);
    curl.easy_setopt(http->easy, CURLOPT_POSTFIELDS, body.data);
    CURLcode code = transfer(http, abandoned);
    /* Not CURLOPT_ERRORBUFFER, whose message may show the URL's password. */
    if (code)
        return (struct response){.failure = code == CURLE_WRITE_ERROR ? "the answer is over 4 MiB"
                                                                      : curl.easy_strerror(code),
                                 .is_transient = is_transient(code)};
    curl.easy_getinfo(http->easy, CURLINFO_RESPONSE_CODE, &response.status);
    curl.easy_getinfo(http->easy, CURLINFO_RETRY_AFTER, &seconds);
    curl.easy_getinfo(http->easy, CURLINFO_CONTENT_TYPE, &type);
    if (seconds > 0)
        response.retry_after = (seconds < MAX_RETRY_AFTER ? seconds : MAX_RETRY_AFTER) * SECOND;
    response.is_web_page = http->body.used && type && strcasestr(type, "html");
    response.is_protobuf = !http->body.used || !type || strcasestr(type, "protobuf");
    response.body = (struct text){http->body.data, http->body.used};
    return response;
}

void http_free(struct http *http)
{
    if (!http)
        return;
    curl.easy_cleanup(http->easy);
    curl.multi_cleanup(http->multi);
    curl.url_cleanup(http->url);
    curl.slist_free_all(http->headers);
    free(http->body.data);
    free(http);
}

#else

struct http *http_new(const char *url, UNUSED const struct otlp_settings *settings)
{
    log_error("cannot send to %s: this tracebpf was built without libcurl, as a static one always "
              "is; write otlp:FILE, or install libcurl's headers (Debian: libcurl4-openssl-dev) "
              "and run `make` again",
              url_shown(url).text);
    return NULL;
}

struct response http_post(UNUSED struct http *http, UNUSED struct text body,
                          UNUSED const atomic_bool *abandoned)
{
    return (struct response){.failure = "built without libcurl"};
}

void http_free(UNUSED struct http *http)
{
}

#endif
