/* What a certificate says, as text. */
#include "base/buffer.h"
#include "base/memory.h"
#include "os/tls_private.h"

#include <arpa/inet.h>
#include <openssl/x509v3.h>
#include <time.h>

/* A subject is a user's name, so it is spelt exactly as RabbitMQ spells it. Any other attribute
 * goes by its number there, the street too. */
static const struct {
    int nid;
    const char *name;
} attributes[] = {
    {NID_commonName, "CN"},
    {NID_countryName, "C"},
    {NID_domainComponent, "DC"},
    {NID_generationQualifier, "GENERATIONQUALIFIER"},
    {NID_givenName, "GIVENNAME"},
    {NID_initials, "INITIALS"},
    {NID_localityName, "L"},
    {NID_organizationName, "O"},
    {NID_organizationalUnitName, "OU"},
    {NID_pkcs9_emailAddress, "EMAILADDRESS"},
    {NID_pseudonym, "PSEUDONYM"},
    {NID_serialNumber, "SERIALNUMBER"},
    {NID_stateOrProvinceName, "ST"},
    {NID_surname, "SN"},
    {NID_title, "TITLE"},
    {NID_userId, "UID"},
};

static void write_attribute_type(struct buffer *out, const ASN1_OBJECT *type) {
    for (size_t i = 0; i < ARRAY_LEN(attributes); i++) {
        if (OBJ_obj2nid(type) == attributes[i].nid) {
            buffer_printf(out, "%s", attributes[i].name);
            return;
        }
    }
    int len = OBJ_obj2txt(NULL, 0, type, 1);
    if (len > 0)
        out->len +=
            (size_t)OBJ_obj2txt((char *)buffer_reserve(out, (size_t)len + 1), len + 1, type, 1);
}

/* As in RFC 4514, with every byte from '~' up in hexadecimal too. */
static void write_escaped(struct buffer *out, struct bytes text) {
    for (size_t i = 0; i < text.len; i++) {
        uint8_t c = text.data[i];
        bool is_at_edge = (i == 0 && (c == ' ' || c == '#')) || (i + 1 == text.len && c == ' ');
        if (c < ' ' || c >= '~')
            buffer_printf(out, "\\%02X", c);
        else
            buffer_printf(out, "%s%c", is_at_edge || strchr("\"+,;<>\\", c) != NULL ? "\\" : "", c);
    }
}

/* A value that is not text is '#' and its bytes, which no text can be taken for. */
static void write_attribute_value(struct buffer *out, const ASN1_STRING *value) {
    unsigned char *utf8 = NULL;
    int len = ASN1_STRING_to_UTF8(&utf8, value);
    if (len >= 0) {
        write_escaped(out, (struct bytes){utf8, (size_t)len});
        OPENSSL_free(utf8);
        return;
    }
    write_u8(out, '#');
    for (int i = 0; i < ASN1_STRING_length(value); i++)
        buffer_printf(out, "%02X", ASN1_STRING_get0_data(value)[i]);
}

static int set_of(const X509_NAME *name, int position) {
    return X509_NAME_ENTRY_set(X509_NAME_get_entry(name, position));
}

/* The last set of attributes comes first, but within a set they keep their order. */
static char *name_text(const X509_NAME *name) {
    struct buffer out = {0};
    for (int end = X509_NAME_entry_count(name), start; end > 0; end = start) {
        for (start = end - 1; start > 0 && set_of(name, start - 1) == set_of(name, start);)
            start--;
        for (int i = start; i < end; i++) {
            const X509_NAME_ENTRY *entry = X509_NAME_get_entry(name, i);
            if (out.len > 0)
                write_u8(&out, i == start ? ',' : '+');
            write_attribute_type(&out, X509_NAME_ENTRY_get_object(entry));
            write_u8(&out, '=');
            write_attribute_value(&out, X509_NAME_ENTRY_get_data(entry));
        }
    }
    write_u8(&out, 0);
    char *text = memory_strdup((const char *)out.data);
    buffer_free(&out);
    return text;
}

/* NULL if it holds a NUL, which would let "admin\0.example.org" pass for "admin". */
static char *string_text(const ASN1_STRING *string) {
    unsigned char *utf8 = NULL;
    int len = ASN1_STRING_to_UTF8(&utf8, string);
    bool is_text = len > 0 && memchr(utf8, 0, (size_t)len) == NULL;
    char *text = is_text ? memory_printf("%.*s", len, (const char *)utf8) : NULL;
    OPENSSL_free(utf8);
    return text;
}

static char *common_name(const X509_NAME *subject) {
    char *joined = NULL;
    for (int at = -1; (at = X509_NAME_get_index_by_NID(subject, NID_commonName, at)) >= 0;) {
        char *name = string_text(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)));
        char *earlier = joined;
        if (name == NULL) {
            free(earlier);
            return NULL;
        }
        joined = earlier != NULL ? memory_printf("%s,%s", earlier, name) : memory_strdup(name);
        free(earlier);
        free(name);
    }
    return joined;
}

static char *validity(const X509 *x509) {
    const ASN1_TIME *times[] = {X509_get0_notBefore(x509), X509_get0_notAfter(x509)};
    char texts[2][32];
    for (size_t i = 0; i < ARRAY_LEN(times); i++) {
        struct tm tm = {0};
        ASN1_TIME_to_tm(times[i], &tm);
        (void)strftime(texts[i], sizeof texts[i], "%FT%TZ", &tm);
    }
    return memory_printf("%s - %s", texts[0], texts[1]);
}

static char *address_text(const ASN1_OCTET_STRING *address) {
    int len = ASN1_STRING_length(address);
    char text[INET6_ADDRSTRLEN];
    if (len != sizeof(struct in_addr) && len != sizeof(struct in6_addr))
        return NULL;
    inet_ntop(len == sizeof(struct in_addr) ? AF_INET : AF_INET6, ASN1_STRING_get0_data(address),
              text, sizeof text);
    return memory_strdup(text);
}

static struct tls_alt_name alt_name(const GENERAL_NAME *name) {
    switch (name->type) {
    case GEN_DNS:
        return (struct tls_alt_name){TLS_NAME_DNS, string_text(name->d.dNSName)};
    case GEN_IPADD:
        return (struct tls_alt_name){TLS_NAME_IP, address_text(name->d.iPAddress)};
    case GEN_EMAIL:
        return (struct tls_alt_name){TLS_NAME_EMAIL, string_text(name->d.rfc822Name)};
    case GEN_URI:
        return (struct tls_alt_name){TLS_NAME_URI, string_text(name->d.uniformResourceIdentifier)};
    default:
        return (struct tls_alt_name){0};
    }
}

static void read_alt_names(struct tls_certificate *certificate, const X509 *x509) {
    GENERAL_NAMES *names = X509_get_ext_d2i(x509, NID_subject_alt_name, NULL, NULL);
    size_t capacity = 0;
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        struct tls_alt_name name = alt_name(sk_GENERAL_NAME_value(names, i));
        if (name.value == NULL)
            continue;
        certificate->alt_names = array_reserve(certificate->alt_names, &capacity,
                                               certificate->alt_name_count + 1, sizeof name);
        certificate->alt_names[certificate->alt_name_count++] = name;
    }
    GENERAL_NAMES_free(names);
}

struct tls_certificate *tls_certificate_read(const X509 *x509) {
    struct tls_certificate *certificate = memory_alloc(sizeof *certificate);
    *certificate = (struct tls_certificate){
        .subject = name_text(X509_get_subject_name(x509)),
        .issuer = name_text(X509_get_issuer_name(x509)),
        .common_name = common_name(X509_get_subject_name(x509)),
        .validity = validity(x509),
    };
    read_alt_names(certificate, x509);
    return certificate;
}

void tls_certificate_free(struct tls_certificate *certificate) {
    if (certificate == NULL)
        return;
    for (size_t i = 0; i < certificate->alt_name_count; i++)
        free(certificate->alt_names[i].value);
    free(certificate->alt_names);
    free(certificate->subject);
    free(certificate->issuer);
    free(certificate->common_name);
    free(certificate->validity);
    free(certificate);
}

int64_t tls_certificate_expiry_s(const X509 *x509) {
    struct tm tm = {0};
    ASN1_TIME_to_tm(X509_get0_notAfter(x509), &tm);
    return timegm(&tm);
}
