// Takes the place of DNS for one process. Host names are looked up only in the file `hosts` of the working directory,
// whose lines have an address and a name. The address `slow` makes a look-up take three seconds.

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    typeof(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    struct in_addr numeric;
    if (inet_pton(AF_INET, name, &numeric) == 1) return real(name, service, hints, found);

    FILE *hosts = fopen("hosts", "r");
    if (!hosts) return EAI_AGAIN;
    char address[64], listed[256];
    struct addrinfo **end = found;
    *found = NULL;
    while (fscanf(hosts, "%63s %255s", address, listed) == 2) {
        if (strcmp(listed, name) != 0) continue;
        if (strcmp(address, "slow") == 0) {
            sleep(3);
        } else if (real(address, service, hints, end) == 0) {
            while (*end) end = &(*end)->ai_next;
        }
    }
    fclose(hosts);
    return *found ? 0 : EAI_NONAME;
}
