/* The rest of the README's program: it serves a slow request for each line of input, and answers.
 */
#include <stdio.h>
#include <unistd.h>

struct request {
    char line[64];
    int id;
};

void handle(struct request *request);

void parse(struct request *request)
{
    request->id++;
}

void reply(struct request *request)
{
    usleep(60000);
    printf("%d\n", request->id);
}

int main(void)
{
    struct request request = {0};

    while (fgets(request.line, sizeof request.line, stdin)) {
        handle(&request);
        fflush(stdout);
    }
    return 0;
}
