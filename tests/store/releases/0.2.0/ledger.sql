BEGIN TRANSACTION;
CREATE TABLE cabida_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT cabida_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "cabida_version" VALUES('0005');
CREATE TABLE captures (
	id TEXT NOT NULL, 
	body BLOB NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "captures" VALUES('663891cea8c2d8227d61',X'7801AB56CA4D2D2E4E4C4F2D56B25288AE562ACACF4905B2944A8B538B9474149492F3F34A52F34A40421EA93939F94AB5B140D1DCFC94D41C905862690950080010621607');
INSERT INTO "captures" VALUES('663891ceab9bac26078d',X'7801ED924D0A03210C85AF22594F4BD7738C6E4B198266A6823FC528B40CDEBD464A3B73861637F1E5E9F70CAEE0A32107A302EDB0183A3C6050E0891917E2A65F5648D191380A5392AE8E2153C8229D098DCA3752B375C447A883FAFA91D972C6E6DC1F926D8ED14D1A9D7B33ACE9194EBDF7BC77DE5C82CE3606D13EF5D800017D37A4469F842C0E4C4BF12D965C086B855AAFBB3442DC91A72D73F32654FFF5631380F6575E38CDD585');
INSERT INTO "captures" VALUES('663891cebbd3e97b08f0',X'7801ED94CB0AC23010457F25CC5A45B7FD0CB7226548A6359087E4014AC9BF9B09A2EDDA858B966C923B377326619209AC5764A013200D6645FB07EC04588A11478A55BF4C10BC2176E44881A3D2BB442EB174265422DD480CDA503C40D989AF1F63D43161752E37F132796F7A89C6BC195AB51A8E2DF6BC37DE909D4CDA3BD63EF3AE021CDA660895DE33991D18C66C6B599C10A602A55C17D5307141EEE7CCD999506C636537F073DF9EFED0B78DB9F5ED9A5F2BD43FEE053F099070');
INSERT INTO "captures" VALUES('663891cebdebb48f4ee5',X'7801ED93CB0AC23010457F25CC5A455DF633DC4A29433AAD853C240F504AFEDD4C106DD75D74D1924D72E72667126E46D0B625059500A930B6747CC1418026EFB1279FF5FB08CE2A6247F4E4B82AAD0964024B37C2568407896E50E44F900EE2EF47EF071F303BE79B7819AC558D44A5BE8CA12D3D9C4BEDFD2CBC2E1A19066B58FBCDAB0C30A88BC1657AC36476A0EBA3CE6DF181302648A99E75C3C419B99932277742B18F8DBDC0E2DC5E56C86D61EEB9DDF26F5D9CDBEB0AB92DCC3DB7DBCE6D9D3E6DAB4B5D');
INSERT INTO "captures" VALUES('663891cebfc701715156',X'7801ED96CB0A833010457F25CCDA963E767E46B7456488A31562524C8416C9BF3713FAD06D5DB83064934CAE9E311C212374A62205B900A970A868F7804C4047D6624336D4AF23F4461127064B3DEF4AA31D69C7A50B6125DC8D44DD2AB27BF099F8E5D1DAD63A0CC9F943BC74C6A852A2526F465BC51E0E71EF798FBC7AD0D2B54673ED3BCF03406317037DA0974CE604F6CDD085B6F885307AF0BE9875C3C419B99C3227DF84228D8D9DC0626F8F2B781B99C9DB2DFFAD8BBD3DADE06D64266F93B79F7BC51FF784F30ADE4666F276DBDE16FE05CA23064C');
INSERT INTO "captures" VALUES('663891cec21751491a3e',X'7801ED96CB0A833010457F25CCBA2D7DADFC8C6E8BC8A0A31562524C022D927F6F26F4A1DBBA7061C826995C3D63384206E87445123201A54457D1F6011B011D19830D9950BF0ED06B499C70867ADE2DB5B2A42C972E8495B03712752BC9ECC06FC42F8FC6B4C662484E1FE2A5D55A16254AF966B455EC611FF79EF7C8AB9D2A6DAB15D7BEF32C00147631D0077AC1644E60DFB82EB4C52F84C183F7F9A41B264EC8C59839FA261469ACEC04667B7B58C0DBC84CDEAEF96F9DEDED71016F2333799BBCFDDC2BFEB8279C16F0363293B7C9DB19DE9E17F0363293B7EBF636F72F59F0C12E');
INSERT INTO "captures" VALUES('663891cec439ce88b902',X'7801558FB10EC2300C447F25F28CF880CE0CFC03EA10D2A30DA471E4B84315F5DF492240C293757E7727175A91B39D916930B742C20175A32D43E864C87154446DD21521301D6355579E109AE616B817A6462A73F884E89E7AC8638B4E3DC776FEED832914EDDA014195BB7B4276E253A76BEE85918D35BAF8389F9B3D59A91E85B48A42DF06BE3FE1B403C209A2BE3F52C879DDFFC8AC52B3E868331E6F4D8E5069');
INSERT INTO "captures" VALUES('663891cece875891977c',X'7801AB56CA4D2D2E4E4C4F2D56B25288AE562ACACF4905B2944A8B538B9474149492F3F34A52F34A4042890AA37034044643603404464360848680526D2CB04EC8CD4F49CD01D708A525F94AB5005CE19804');
INSERT INTO "captures" VALUES('663891ced2619303556a',X'7801EDDCB10D83401004C0565E17BB02B7623940F84402BCC43F11A277B06B7038DA64B5E114B0472CD9DA30658B67791DB1D539EF167BCB2D1E25C6BAF65CFB771A8A10204080000102040810204080000102040810204080000102040810204080000102040810204080000102040810204080000102040810204080000102040810204080000102040810204080000102040810204080C09F04E27CDF9F6F4BFDE4FC7B7CDB7B8DF302EC1DB502');
INSERT INTO "captures" VALUES('663891cf10dd0d75cf87',X'7801A5935D6FBB3614C6BF4AC46DAB8524242599FE17064C30E40D0890B04E1301837927406AD2AADF7D6E5A69DACD6E8685CC39CFC391CF4F3E1F5C89BB2E4870C7ADFEF8E0DABAC0DC8ABB75B8E59EB9B0AE7A5CF50FA5BF375F4A5A32EF5FB7B660F23FDFAB0FEE2BB5E2A2A00F568FFC386B70F2FB25E8F042781E2FB3F1944A0A008E22011302EA40B6AB92E9AC254A9144434DA2E246A6F9169AA20D093C400B1E55424F703003D582D65A86E735E1236D10633884A92E23AC4B146BC3CB776DD361F542564F403210B02A41472302FE7FEFCB980260C9001800240AB01100841D7D80D2583481C644603A5F2D3DDA62D1CF036540597F498864B3DE7C797B8B49095400455FFDABEC07965097C0448C8B694916225B07AEE14425D25D1F54C590F20022C41B03B55C9B8F41BE9DEAF724C90D9584E7B555177A1AD6865DF3BBE379B657F285C95BAA9547C8769AA3ABBA9E3B21BE57EE72DFF3AB605D5CC3993589AA48C0A7AB4290B72642AAA78D712C74CF2BE6A95F5E8DAC31BCB259A4CDB535DEFB8D37ED5FD2F9ADDB28C3F6B41EC44CBFF79BE36477F226CBCC9FDEB454783A16F35B5C2F703B886F077E195F664F876AF1CD0702401F6C7E18FD171FE64DA0CC8CEC8E84DF7C4C7D060063394028D97090882E396644426B9B6E6B88546858F54593647BFBEEBC01F75C6D2C999CF3DD1E16A2F5605432628D9139D3DD7B32DFE73B6839BE66C3C2702696EB16D1D9739BCC5FBBA53F254D50EDF8E8E4CFB0562C927A0FC939D052541A79B3770A3F38957A19D4D77DDE04417535CA6BD7EEF9FE12CC6E9B7241BB03BB9617EDBEAD0CBE3F3893E8729AEEAA40B81DF239BE548B7D75FD179F650D14B095004016EB0F1CA8328D9D582B8BFE1A656110B7B9DE213A668CEFE44914840161295BF0AEE83FF94899A388406C977171101C976E36CBD30B9D955960876A23BE8980BC8FC753F3D72FEEF3F3F983FB19DF1E0F3D9BDCC7B6E2BC36EDF1A8277814A7B888BA515CB78FB04971884769C582B41B3DE6F9B7D7EAB5DAD53D66AEB62E4769DF8D6A5AE176F55AA12AE73EFF64EB6FCB2C6886');
CREATE TABLE draft_revision (
	revision BIGINT NOT NULL
);
INSERT INTO "draft_revision" VALUES(5);
CREATE TABLE draft_templates (
	contract TEXT NOT NULL, 
	template TEXT NOT NULL, 
	PRIMARY KEY (contract)
);
CREATE TABLE draft_versions (
	id TEXT NOT NULL, 
	draft TEXT NOT NULL, 
	edited BOOLEAN NOT NULL, 
	outcome TEXT NOT NULL, 
	usage TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "draft_versions" VALUES('663891cf1f77a6b24f86','663891cf0a1c4e534d1c',0,'{"status": "valid", "stale": false, "attempts": 1, "output": {"title": "Bees", "made": "2026-01-01"}, "errors": [], "warnings": [], "stop_reason": null, "cause": null, "first_errors": [], "contract": "rules", "version": "1415ce9ae633", "message": "The output meets the rules contract.", "rights": false}','{"request_id": "663891cf10dd0d75cf87", "deployment": "large", "input_tokens": 1200, "output_tokens": 2, "cost_usd": 0.003608}');
CREATE TABLE drafts (
	id TEXT NOT NULL, 
	contract TEXT NOT NULL, 
	file TEXT NOT NULL, 
	notes TEXT NOT NULL, 
	state TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	starts BIGINT NOT NULL, 
	edited BOOLEAN NOT NULL, 
	reviewed BOOLEAN NOT NULL, 
	original TEXT, 
	problem TEXT, 
	lease TEXT, 
	lease_until BIGINT, 
	outcome TEXT, 
	usage TEXT, 
	image BLOB, facts TEXT, details TEXT, rights TEXT, picture TEXT, asked TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "drafts" VALUES('663891cf0a1c4e534d1c','listing','bees.png','Ink','done',5,1,1,1,'PNG, 8 × 10 pixels',NULL,NULL,1798290437,'{"status": "valid", "stale": false, "attempts": 1, "output": {"title": "Two bees", "made": "2026-01-01"}, "errors": [], "warnings": [], "stop_reason": null, "cause": null, "first_errors": [], "contract": "rules", "version": "1415ce9ae633", "message": "The output meets the rules contract.", "rights": false}','{"request_id": "663891cf10dd0d75cf87", "deployment": "large", "input_tokens": 1200, "output_tokens": 2, "cost_usd": 0.003608}',X'FFD8FFDB0043000503040404030504040405050506070C08070707070F0B0B090C110F1212110F111113161C1713141A1511111821181A1D1D1F1F1F13172224221E241C1E1F1EFFDB0043010505050706070E08080E1E1411141E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1E1EFFC0001108000A000803012200021101031101FFC4001F0000010501010101010100000000000000000102030405060708090A0BFFC400B5100002010303020403050504040000017D01020300041105122131410613516107227114328191A1082342B1C11552D1F02433627282090A161718191A25262728292A3435363738393A434445464748494A535455565758595A636465666768696A737475767778797A838485868788898A92939495969798999AA2A3A4A5A6A7A8A9AAB2B3B4B5B6B7B8B9BAC2C3C4C5C6C7C8C9CAD2D3D4D5D6D7D8D9DAE1E2E3E4E5E6E7E8E9EAF1F2F3F4F5F6F7F8F9FAFFC4001F0100030101010101010101010000000000000102030405060708090A0BFFC400B51100020102040403040705040400010277000102031104052131061241510761711322328108144291A1B1C109233352F0156272D10A162434E125F11718191A262728292A35363738393A434445464748494A535455565758595A636465666768696A737475767778797A82838485868788898A92939495969798999AA2A3A4A5A6A7A8A9AAB2B3B4B5B6B7B8B9BAC2C3C4C5C6C7C8C9CAD2D3D4D5D6D7D8D9DAE2E3E4E5E6E7E8E9EAF2F3F4F5F6F7F8F9FAFFDA000C03010002110311003F00F67D47C79A5B6A76371A7EB909B08C3FDAE1F287EF38E3121E063EB457C67E6480F921D84479299F94FE145702CBF57EF0DE68DA49C169F2FF00873FFFD9','{}',NULL,NULL,'b208a4c911b27b0f9a11c3fa028863750fde7c914a542d6b16af2ef02e7c4bd0','f089d62295937bb4ea34e0a55642588056865c63160431e5cce16a3e3976de4f');
CREATE TABLE lessons (
	setup TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	tokens BIGINT NOT NULL, 
	at BIGINT NOT NULL, request_id TEXT, confirmations BIGINT, 
	PRIMARY KEY (setup, kind)
);
CREATE TABLE requests (
	id TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	planning_us BIGINT NOT NULL, 
	duration_ms BIGINT NOT NULL, 
	purpose TEXT NOT NULL, 
	api TEXT NOT NULL, 
	verdict TEXT NOT NULL, 
	status TEXT NOT NULL, 
	route TEXT, 
	key_name TEXT, 
	conversation TEXT, 
	parent_id TEXT, 
	tip TEXT, 
	frame TEXT, 
	response_id TEXT, 
	cause TEXT, 
	deployment TEXT, 
	setup TEXT, 
	served_model TEXT, 
	method TEXT, 
	contract TEXT, 
	contract_version TEXT, 
	streamed BOOLEAN NOT NULL, 
	rerouted BOOLEAN NOT NULL, 
	exact BOOLEAN NOT NULL, 
	calibrates BOOLEAN NOT NULL, 
	truncated BOOLEAN NOT NULL, 
	input_tokens BIGINT, 
	upper_bound BIGINT, 
	input_limit BIGINT, 
	reserved_output BIGINT, 
	margin BIGINT, 
	template_tokens BIGINT NOT NULL, 
	system_tokens BIGINT NOT NULL, 
	tools_tokens BIGINT NOT NULL, 
	history_tokens BIGINT NOT NULL, 
	tool_results_tokens BIGINT NOT NULL, 
	images_tokens BIGINT NOT NULL, 
	instruction_tokens BIGINT NOT NULL, 
	output_cap BIGINT, 
	local_tokens BIGINT, 
	local_bound BIGINT, 
	first_content_ms BIGINT, 
	reported_input BIGINT, 
	reported_output BIGINT, 
	reported_cached BIGINT, 
	cost_nanos BIGINT, 
	details TEXT NOT NULL, marks TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "requests" VALUES('663891cea8c2d8227d61',1798290407066,982,4,'request','chat','admitted','answered','auto','team-a','663891cea8c2d8227d61',NULL,'616f9f257b075094','c7571b0592954e1b',NULL,NULL,'small','decc52adfc835198','scripted-model','template',NULL,NULL,0,0,1,0,0,31,31,900,100,0,30,0,0,0,0,0,1,NULL,31,31,NULL,NULL,NULL,NULL,35000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":231000,"warnings":[]},{"deployment":"large","cause":null,"reason":"it would cost $0.000493, against $0.000231","remedy":null,"input_tokens":31,"exact":true,"upper_bound":31,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":8900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1},"output_cap":null,"window":9000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":493000,"warnings":[]}],"attempts":[{"deployment":"small","outcome":"answered","duration_ms":2,"input_tokens":31,"output_tokens":2,"cost_nanos":35000}],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1}],"stop_reason":"stop","outline":{"parts":[[0,"messages[0]","user",null,1,1543961029]],"opening":1543961029}}','1 0 5c06f9c5 | ');
INSERT INTO "requests" VALUES('663891ceab9bac26078d',1798290407078,58557,60,'request','chat','admitted','answered','agent','team-a','task',NULL,'238fdc7561419bd5','c7571b0592954e1b',NULL,NULL,'small','decc52adfc835198','scripted-model','template',NULL,NULL,0,0,1,0,0,295,295,900,100,0,41,0,0,0,250,0,4,NULL,295,295,NULL,NULL,NULL,NULL,299000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"input_tokens":295,"exact":true,"upper_bound":295,"method":"template","components":{"template":41,"system":0,"tools":0,"history":0,"tool_results":250,"images":0,"instruction":4},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[2]","kind":"tool result","name":"read_file","tokens":250},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":495000,"warnings":[]}],"attempts":[{"deployment":"small","outcome":"answered","duration_ms":1,"input_tokens":295,"output_tokens":2,"cost_nanos":299000}],"messages":3,"added":[{"path":"messages[2]","kind":"tool result","name":"read_file","tokens":250},{"path":"messages[0]","kind":"user message","name":null,"tokens":4}],"stop_reason":"stop","may_fit":true,"outline":{"parts":[[0,"messages[0]","user",null,4,204817707],[2,"messages[2]","tool","read_file",250,721744575]],"opening":204817707,"checkpoints":[[0,0,345387],[1,4,509521],[2,4,833808]]}}','3 0 0c35452b 0d028126 2b04f2bf | ');
INSERT INTO "requests" VALUES('663891cebbd3e97b08f0',1798290407144,816,5,'request','chat','admitted','answered','agent','team-a','task','663891ceab9bac26078d','89b2b931145a2769','c7571b0592954e1b',NULL,NULL,'small','decc52adfc835198','scripted-model','template',NULL,NULL,0,0,1,0,0,556,556,900,100,0,52,0,0,0,500,0,4,NULL,556,556,NULL,NULL,NULL,NULL,560000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"input_tokens":556,"exact":true,"upper_bound":556,"method":"template","components":{"template":52,"system":0,"tools":0,"history":0,"tool_results":500,"images":0,"instruction":4},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[2]","kind":"tool result","name":"read_file","tokens":250},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":756000,"warnings":[]}],"attempts":[{"deployment":"small","outcome":"answered","duration_ms":3,"input_tokens":556,"output_tokens":2,"cost_nanos":560000}],"messages":5,"added":[{"path":"messages[4]","kind":"tool result","name":"read_file","tokens":250}],"repeated":[{"path":"messages[4]","kind":"tool result","name":"read_file","tokens":250}],"stop_reason":"stop","may_fit":true,"outline":{"parts":[[0,"messages[0]","user",null,4,204817707],[2,"messages[2]","tool","read_file",250,721744575],[4,"messages[4]","tool","read_file",250,2948145469]],"opening":204817707,"kept":3,"checkpoints":[[0,0,345387],[1,4,509521],[2,4,833808],[3,254,965862],[4,254,515619]]}}','5 0 0c35452b 0d028126 2b04f2bf 512203d6 afb9213d | ');
INSERT INTO "requests" VALUES('663891cebdebb48f4ee5',1798290407153,2914,4,'request','chat','admitted','answered','agent','team-a','task','663891cebbd3e97b08f0','06fd07f1abebb5be','c7571b0592954e1b',NULL,NULL,'small','decc52adfc835198','scripted-model','template',NULL,NULL,0,0,1,0,0,353,353,900,100,0,63,0,0,0,286,0,4,NULL,353,353,NULL,NULL,NULL,NULL,357000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"input_tokens":353,"exact":true,"upper_bound":353,"method":"template","components":{"template":63,"system":0,"tools":0,"history":0,"tool_results":286,"images":0,"instruction":4},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[6]","kind":"tool result","name":"read_file","tokens":250},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":553000,"warnings":[]}],"attempts":[{"deployment":"small","outcome":"answered","duration_ms":1,"input_tokens":353,"output_tokens":2,"cost_nanos":357000}],"changes":["fitted the history from 817 to 353 tokens (shortened 2 messages)"],"messages":7,"added":[{"path":"messages[6]","kind":"tool result","name":"read_file","tokens":250}],"repeated":[{"path":"messages[4]","kind":"tool result","name":"read_file","tokens":250},{"path":"messages[6]","kind":"tool result","name":"read_file","tokens":250}],"stop_reason":"stop","may_fit":true,"fit":{"history_tokens":817,"components":{"template":63,"system":0,"tools":0,"history":0,"tool_results":750,"images":0,"instruction":4},"step":1,"shortened":2},"outline":{"parts":[[0,"messages[0]","user",null,4,204817707],[2,"messages[2]","tool","read_file",250,721744575],[4,"messages[4]","tool","read_file",250,2948145469],[6,"messages[6]","tool","read_file",250,3387846929]],"opening":204817707,"kept":5,"checkpoints":[[0,0,345387],[1,4,509521],[2,4,833808],[3,254,965862],[4,254,515619],[5,504,432520],[6,504,330393]]}}','7 0 0c35452b 0d028126 2b04f2bf 512203d6 afb9213d 6b2ebb65 c9ee7111 | ');
INSERT INTO "requests" VALUES('663891cebfc701715156',1798290407160,2781,4,'request','chat','admitted','answered','agent','team-a','task','663891cebdebb48f4ee5','14d88845899363de','c7571b0592954e1b',NULL,NULL,'small','decc52adfc835198','scripted-model','template',NULL,NULL,0,0,1,0,0,614,614,900,100,0,74,0,0,0,536,0,4,NULL,614,614,NULL,NULL,NULL,NULL,618000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"input_tokens":614,"exact":true,"upper_bound":614,"method":"template","components":{"template":74,"system":0,"tools":0,"history":0,"tool_results":536,"images":0,"instruction":4},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[6]","kind":"tool result","name":"read_file","tokens":250},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":814000,"warnings":[]}],"attempts":[{"deployment":"small","outcome":"answered","duration_ms":1,"input_tokens":614,"output_tokens":2,"cost_nanos":618000}],"changes":["fitted the history from 1078 to 614 tokens (shortened 2 messages)"],"messages":9,"added":[{"path":"messages[8]","kind":"tool result","name":"read_file","tokens":250}],"repeated":[{"path":"messages[4]","kind":"tool result","name":"read_file","tokens":250},{"path":"messages[6]","kind":"tool result","name":"read_file","tokens":250},{"path":"messages[8]","kind":"tool result","name":"read_file","tokens":250}],"stop_reason":"stop","may_fit":true,"fit":{"history_tokens":1078,"components":{"template":74,"system":0,"tools":0,"history":0,"tool_results":1000,"images":0,"instruction":4},"step":1,"shortened":2},"outline":{"parts":[[0,"messages[0]","user",null,4,204817707],[2,"messages[2]","tool","read_file",250,721744575],[4,"messages[4]","tool","read_file",250,2948145469],[6,"messages[6]","tool","read_file",250,3387846929],[8,"messages[8]","tool","read_file",250,2485757305]],"opening":204817707,"kept":7,"checkpoints":[[0,0,345387],[1,4,509521],[2,4,833808],[3,254,965862],[4,254,515619],[5,504,432520],[6,504,330393],[7,754,317557],[8,754,949742]]}}','9 0 0d028126 2b04f2bf 512203d6 afb9213d 6b2ebb65 c9ee7111 b40fcddc 9429a579 | 0c35452b');
INSERT INTO "requests" VALUES('663891cec21751491a3e',1798290407170,2758,4,'request','chat','admitted','answered','agent','team-a','task','663891cebfc701715156','d0189464543496b5','c7571b0592954e1b',NULL,NULL,'small','decc52adfc835198','scripted-model','template',NULL,NULL,0,0,1,0,0,341,341,900,100,0,52,0,0,17,268,0,4,NULL,341,341,NULL,NULL,NULL,NULL,345000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"input_tokens":341,"exact":true,"upper_bound":341,"method":"template","components":{"template":52,"system":0,"tools":0,"history":17,"tool_results":268,"images":0,"instruction":4},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[10]","kind":"tool result","name":"read_file","tokens":250},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":541000,"warnings":[]}],"attempts":[{"deployment":"small","outcome":"answered","duration_ms":1,"input_tokens":341,"output_tokens":2,"cost_nanos":345000}],"changes":["fitted the history from 1339 to 341 tokens (left out 6 messages, shortened 1 message)"],"messages":11,"added":[{"path":"messages[10]","kind":"tool result","name":"read_file","tokens":250}],"repeated":[{"path":"messages[4]","kind":"tool result","name":"read_file","tokens":250},{"path":"messages[6]","kind":"tool result","name":"read_file","tokens":250},{"path":"messages[8]","kind":"tool result","name":"read_file","tokens":250},{"path":"messages[10]","kind":"tool result","name":"read_file","tokens":250}],"stop_reason":"stop","may_fit":true,"fit":{"history_tokens":1339,"components":{"template":85,"system":0,"tools":0,"history":0,"tool_results":1250,"images":0,"instruction":4},"step":2,"dropped":6,"shortened":1},"outline":{"parts":[[0,"messages[0]","user",null,4,204817707],[2,"messages[2]","tool","read_file",250,721744575],[4,"messages[4]","tool","read_file",250,2948145469],[6,"messages[6]","tool","read_file",250,3387846929],[8,"messages[8]","tool","read_file",250,2485757305],[10,"messages[10]","tool","read_file",250,2301702999]],"opening":204817707,"kept":9,"checkpoints":[[0,0,345387],[1,4,509521],[2,4,833808],[3,254,965862],[4,254,515619],[5,504,432520],[6,504,330393],[7,754,317557],[8,754,949742],[9,1004,185603],[10,1004,264282]]}}','11 0 512203d6 afb9213d 6b2ebb65 c9ee7111 b40fcddc 9429a579 a5245715 89313357 | 0c35452b 2b04f2bf');
INSERT INTO "requests" VALUES('663891cec439ce88b902',1798290407179,6882,38,'request','chat','admitted','answered','checked','team-a','663891cec439ce88b902',NULL,'616f9f257b075094','ecb42ebe5a0b8be2',NULL,NULL,'large','26ba8eb97a4a7aa9','scripted-model','template','rules','1415ce9ae633',0,0,1,1,0,112,112,8900,100,0,14,97,0,0,0,0,1,NULL,112,112,NULL,200,2,NULL,1216000,'{"candidates":[{"deployment":"large","cause":null,"reason":null,"remedy":null,"input_tokens":112,"exact":true,"upper_bound":112,"method":"template","components":{"template":14,"system":97,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":1},"input_limit":8900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"system","kind":"system message","name":null,"tokens":97},"output_cap":null,"window":9000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":736000,"warnings":["The chat template leaves out the tools, so the model will not see them. Use a template that supports tools."]}],"attempts":[{"deployment":"large","outcome":"answered","duration_ms":2,"input_tokens":200,"output_tokens":2,"cost_nanos":608000},{"deployment":"large","outcome":"answered","repair":true,"duration_ms":1,"input_tokens":200,"output_tokens":2,"cost_nanos":608000}],"findings":[{"attempt":1,"path":"refund.amount","rule":"maximum","severity":"error"},{"attempt":1,"path":"refund","rule":"unused_rule","severity":"warning"},{"attempt":2,"path":"refund","rule":"unused_rule","severity":"warning"}],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1}],"tools":{"refund":0},"called":["refund"],"stop_reason":"tool_calls","outline":{"parts":[[0,"messages[0]","user",null,1,1543961029]],"opening":1543961029}}','1 0 5c06f9c5 | ');
INSERT INTO "requests" VALUES('663891cece875891977c',1798290407221,648,10,'request','chat','admitted','answered','auto','team-a','663891cece875891977c',NULL,'5911920ecc963fc3','c7571b0592954e1b',NULL,NULL,'large','26ba8eb97a4a7aa9','scripted-model','template',NULL,NULL,0,1,0,0,0,800,888,8900,100,0,30,0,0,0,0,0,770,NULL,800,800,NULL,NULL,NULL,NULL,2408000,'{"candidates":[{"deployment":"small","cause":null,"reason":null,"remedy":null,"input_tokens":800,"exact":true,"upper_bound":800,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":770},"input_limit":900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":770},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":1000000,"warnings":[]},{"deployment":"large","cause":null,"reason":"it would cost $0.002800, against $0.001000","remedy":null,"input_tokens":800,"exact":false,"upper_bound":888,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":770},"input_limit":8900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":770},"output_cap":null,"window":9000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":2800000,"warnings":["Reported usage has differed from our count, so the bound is wider by 88."]}],"attempts":[{"deployment":"small","outcome":"overflow","status":400,"message":"This model''s maximum context length is 500 tokens.","duration_ms":8},{"deployment":"large","outcome":"answered","duration_ms":1,"input_tokens":800,"output_tokens":2,"cost_nanos":2408000}],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":770}],"stop_reason":"stop","outline":{"parts":[[0,"messages[0]","user",null,770,2710625255]],"opening":2710625255}}','1 0 a190dbe7 | ');
INSERT INTO "requests" VALUES('663891ced2619303556a',1798290407237,5269,5,'request','chat','rejected','rejected','auto','team-a','663891ced2619303556a',NULL,'1a972c3aab4f2acb','c7571b0592954e1b',NULL,'instruction','large','26ba8eb97a4a7aa9',NULL,'template',NULL,NULL,0,0,0,0,0,10000,10088,8900,100,0,30,0,0,0,0,0,9970,NULL,10000,10000,NULL,NULL,NULL,NULL,NULL,'{"message":"prompt is too long: 10088 tokens > 8900 maximum. The request exceeds the context window by 1188 tokens (large: 10088 tokens are 1188 too many for its window of 9000, less 100 for output and a margin of 0; small: 10000 tokens are 9100 too many for its window of 1000, less 100 for output and a margin of 0). This model''s maximum context length is 9000 tokens. That size is the upper bound of an estimate of 10000. The largest real capacity on offer is 9000 tokens, on large. The largest component is instruction (9970 tokens). The largest item is messages[0], user message (9970 tokens). Shorten or split the latest message to save 1188 tokens.","candidates":[{"deployment":"large","cause":"window","reason":"10088 tokens are 1188 too many for its window of 9000, less 100 for output and a margin of 0","remedy":"Shorten or split the latest message to save 1188 tokens.","input_tokens":10000,"exact":false,"upper_bound":10088,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":9970},"input_limit":8900,"reserved_output":100,"margin":0,"excess":1188,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":9970},"output_cap":null,"window":9000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":30400000,"warnings":["Reported usage has differed from our count, so the bound is wider by 88."]},{"deployment":"small","cause":"window","reason":"10000 tokens are 9100 too many for its window of 1000, less 100 for output and a margin of 0","remedy":"Shorten or split the latest message to save 9100 tokens.","input_tokens":10000,"exact":true,"upper_bound":10000,"method":"template","components":{"template":30,"system":0,"tools":0,"history":0,"tool_results":0,"images":0,"instruction":9970},"input_limit":900,"reserved_output":100,"margin":0,"excess":9100,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":9970},"output_cap":null,"window":1000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":10200000,"warnings":[]}],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":9970}],"outline":{"parts":[[0,"messages[0]","user",null,9970,1578809898]],"opening":1578809898}}','1 0 5e1aba2a | ');
INSERT INTO "requests" VALUES('663891cf10dd0d75cf87',1798290407493,916,2,'draft','chat','admitted','answered','large',NULL,'663891cf10dd0d75cf87',NULL,'847cdd70964f986a','c7571b0592954e1b',NULL,NULL,'large','26ba8eb97a4a7aa9','scripted-model','template','rules','1415ce9ae633',0,0,0,0,0,1128,1232,8900,100,0,14,70,0,0,0,1024,20,NULL,1128,1144,NULL,1200,2,NULL,3608000,'{"candidates":[{"deployment":"large","cause":null,"reason":null,"remedy":null,"input_tokens":1128,"exact":false,"upper_bound":1232,"method":"template","components":{"template":14,"system":70,"tools":0,"history":0,"tool_results":0,"images":1024,"instruction":20},"input_limit":8900,"reserved_output":100,"margin":0,"excess":0,"largest_item":{"path":"messages[0]","kind":"user message","name":null,"tokens":1044},"output_cap":null,"window":9000,"marketed_context_window":null,"real_context_window":null,"expected_nanos":3784000,"warnings":["Each image, audio clip or file is allowed 1,024 tokens.","Reported usage has differed from our count, so the bound is wider by 88."]}],"attempts":[{"deployment":"large","outcome":"answered","duration_ms":1,"input_tokens":1200,"output_tokens":2,"cost_nanos":3608000}],"messages":1,"added":[{"path":"messages[0]","kind":"user message","name":null,"tokens":1044}],"stop_reason":"stop","outline":{"parts":[[0,"messages[0]","user",null,1044,2013507510]],"opening":2013507510}}','1 0 7803afb6 | ');
CREATE TABLE setbacks (
	deployment TEXT NOT NULL, 
	id TEXT NOT NULL, 
	PRIMARY KEY (deployment, id)
);
INSERT INTO "setbacks" VALUES('small','663891cece875891977c');
CREATE TABLE totals (
	period BIGINT NOT NULL, 
	key_name TEXT NOT NULL, 
	deployment TEXT NOT NULL, 
	status TEXT NOT NULL, 
	cause TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	rerouted BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cost_nanos BIGINT NOT NULL, attempts BIGINT DEFAULT '0' NOT NULL, failures BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (period, key_name, deployment, status, cause)
);
INSERT INTO "totals" VALUES(1798290300000,'team-a','small','answered','',6,0,2190,12,2214000,7,1);
INSERT INTO "totals" VALUES(1798290300000,'team-a','large','answered','',2,1,1200,6,3624000,3,0);
INSERT INTO "totals" VALUES(1798290300000,'team-a','large','rejected','instruction',1,0,0,0,0,0,0);
INSERT INTO "totals" VALUES(1798290300000,'','large','answered','',1,0,1200,2,3608000,1,0);
CREATE INDEX requests_by_conversation ON requests (conversation, id);
CREATE INDEX requests_by_deployment ON requests (deployment, id);
CREATE INDEX requests_by_status ON requests (status, id);
CREATE INDEX requests_by_response ON requests (response_id) WHERE response_id IS NOT NULL;
CREATE INDEX drafts_by_state ON drafts (state, id);
CREATE INDEX drafts_by_contract ON drafts (contract, id);
CREATE INDEX draft_versions_by_draft ON draft_versions (draft, id);
CREATE INDEX setbacks_by_id ON setbacks (id);
COMMIT;
